package main

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/jpeg"
	_ "image/png"
	"io"
	"os"
	"strings"

	"github.com/tensormem/tensormem/view"
)

const channels = 3 // red, green, blue

// A pixel costs 7 bytes here, and about as much again while it is decoded.
const (
	maxPixels      = 150_000_000 // in one picture
	maxTotalPixels = 500_000_000
)

var errOtherFormat = errors.New("not PNG or JPEG")

// Formats that people have but Go does not decode are registered only to be named in the refusal.
func init() {
	for _, f := range []struct{ name, magic string }{
		{"GIF", "GIF8?a"}, {"WebP", "RIFF????WEBP"}, {"AVIF", "????ftypavi"}, {"HEIC", "????ftyphe"}, {"HEIF", "????ftypmif1"},
		{"TIFF", "II*\x00"}, {"TIFF", "MM\x00*"}, {"BMP", "BM????\x00\x00\x00\x00"}, {"JPEG XL", "\xff\x0a"},
		{"JPEG XL", "????JXL "}, {"JPEG 2000", "????jP  "}, {"PDF", "%PDF-"},
	} {
		image.RegisterFormat(f.name, f.magic,
			func(io.Reader) (image.Image, error) { return nil, errOtherFormat },
			func(io.Reader) (image.Config, error) { return image.Config{}, errOtherFormat })
	}
}

// picture is 8-bit RGB, with anything transparent shown over black.
type picture struct {
	name          string // safe to print
	width, height int
	// pixels is [channel, y, x], as a strided view of interleaved RGBA.
	pixels view.View[uint8]
	// reference is the same, dense. It is read pixel by pixel from the decoder's own image, without the library.
	reference []uint8
}

func newPicture(name string, img image.RGBA64Image) (*picture, error) {
	bounds := img.Bounds()
	p := &picture{name: name, width: bounds.Dx(), height: bounds.Dy()}
	rgba, ok := img.(*image.RGBA)
	if !ok {
		rgba = image.NewRGBA(bounds)
		draw.Draw(rgba, bounds, img, bounds.Min, draw.Src)
	}
	plane := p.width * p.height
	p.reference = make([]uint8, channels*plane)
	for y := range p.height {
		for x := range p.width {
			c, at := img.RGBA64At(bounds.Min.X+x, bounds.Min.Y+y), y*p.width+x
			p.reference[at], p.reference[plane+at], p.reference[2*plane+at] = uint8(c.R>>8), uint8(c.G>>8), uint8(c.B>>8)
		}
	}
	var err error
	p.pixels, err = view.Strided(rgba.Pix, 0, []int{channels, p.height, p.width}, []int{1, rgba.Stride, 4})
	return p, err
}

// row returns n reference values of one channel, from (x, y) on.
func (p *picture) row(channel, y, x, n int) []uint8 {
	return p.reference[(channel*p.height+y)*p.width+x:][:n]
}

// generatedPicture has no two places alike, so that a crop from the wrong one is noticed.
func generatedPicture() (*picture, error) {
	img := image.NewRGBA(image.Rect(0, 0, 1280, 720))
	for y := range img.Rect.Dy() {
		for x := range img.Rect.Dx() {
			img.SetRGBA(x, y, color.RGBA{R: uint8(x), G: uint8(y), B: uint8(x>>8 + 5*(y>>8) + x*y), A: 0xff})
		}
	}
	return newPicture("generated picture", img)
}

// loadPictures reads the files, which may have room pixels in all, and reports every one that it cannot use.
func loadPictures(names []string, room int64) (pictures []*picture, err error) {
	for _, name := range names {
		p, failed := loadPicture(name, room)
		if failed != nil {
			err = errors.Join(err, fileError(name, failed))
			continue
		}
		room -= int64(p.width) * int64(p.height)
		pictures = append(pictures, p)
	}
	return pictures, err
}

func loadPicture(name string, room int64) (*picture, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.IsDir() {
		return nil, errors.New("is a directory; name the pictures in it")
	}
	img, err := decode(f, room)
	if err != nil {
		return nil, err
	}
	return newPicture(printable(name), img)
}

// decode checks the size in the header before it spends any memory. It does not seek, so r may be a pipe.
func decode(r io.Reader, room int64) (image.RGBA64Image, error) {
	source := &watcher{}
	source.r = io.TeeReader(r, &source.jpeg)
	var header bytes.Buffer
	config, format, err := image.DecodeConfig(io.TeeReader(source, &header))
	pixels := int64(config.Width) * int64(config.Height)
	switch {
	case errors.Is(err, errOtherFormat):
		return nil, fmt.Errorf("%s is not supported; convert it to PNG or JPEG", format)
	case errors.Is(source.err, io.EOF) && header.Len() == 0:
		return nil, errors.New("the file is empty")
	case err != nil:
		return nil, source.explain(format, err)
	case pixels == 0:
		return nil, fmt.Errorf("the picture is %d x %d, and so has no pixels", config.Width, config.Height)
	case pixels > maxPixels:
		return nil, fmt.Errorf("%d x %d is too large: the limit is %d megapixels", config.Width, config.Height, maxPixels/1_000_000)
	case pixels > room:
		return nil, fmt.Errorf("%d x %d is too large beside the earlier pictures: the limit is %d megapixels in all",
			config.Width, config.Height, maxTotalPixels/1_000_000)
	}
	img, _, err := image.Decode(io.MultiReader(&header, source))
	if err != nil {
		return nil, source.explain(format, err)
	}
	return img.(image.RGBA64Image), nil // as is every image of the standard library
}

// watcher remembers why reading stopped and what kind of JPEG it read, which the decoders report in many ways, or not at all.
type watcher struct {
	r    io.Reader
	err  error
	jpeg jpegHeader
}

func (w *watcher) Read(p []byte) (n int, err error) {
	n, w.err = w.r.Read(p)
	return n, w.err
}

func (w *watcher) explain(format string, err error) error {
	_, refused := errors.AsType[jpeg.UnsupportedError](err)
	switch kind := w.jpeg.unsupported(refused); {
	case w.err != nil && !errors.Is(w.err, io.EOF):
		return w.err
	case kind != "":
		return fmt.Errorf("%s is not supported; save it as PNG or as a baseline RGB JPEG", kind)
	case errors.Is(err, image.ErrFormat):
		return errors.New("not a PNG or JPEG picture")
	case w.err != nil:
		return fmt.Errorf("the file is truncated: it ends before the %s picture does", strings.ToUpper(format))
	}
	return fmt.Errorf("cannot decode it: %w", err)
}

// formatOf returns the format that a file's first bytes announce, or "" if there is none or it cannot be read.
func formatOf(name string) string {
	f, err := os.Open(name)
	if err != nil {
		return ""
	}
	defer f.Close()
	_, format, _ := image.DecodeConfig(f)
	return format
}
