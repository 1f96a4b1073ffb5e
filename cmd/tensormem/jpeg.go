package main

import "encoding/binary"

// The markers of JPEG that tell its kinds apart.
const (
	jpegBaseline    = 0xC0
	jpegProgressive = 0xC2
	jpegHuffman     = 0xC4 // not a frame, although it lies among them
	jpegArithmetic  = 0xC9 // the first frame with arithmetic coding
	jpegConditions  = 0xCC // not a frame either
	jpegLastFrame   = 0xCF
	jpegStart       = 0xD8
	jpegScan        = 0xDA
	jpegRestarts    = 0xDD
)

// jpegHeader is written the bytes of a file. If that is a JPEG, it notes what the segments up to the first scan say, so that a
// valid kind that Go's decoder cannot read can be named: the decoder calls some of them invalid.
type jpegHeader struct {
	pending       []byte // less than one segment
	started, done bool

	frame      byte // its marker
	precision  int
	components int
	subsampled bool
	restarts   bool
	scanned    int // the components of the first scan
}

func (h *jpegHeader) Write(p []byte) (int, error) {
	if !h.done {
		h.pending = append(h.pending, p...)
	}
	for !h.done && len(h.pending) >= 4 {
		b, size := h.pending, 2
		switch {
		case b[0] != 0xFF || !h.started && b[1] != jpegStart:
			h.done = true
		case b[1] == jpegStart:
			h.started = true
		case b[1] == 0xFF: // padding
			size = 1
		default:
			if isFrame(b[1]) { // now, since the decoder may read no further
				h.frame = b[1]
			}
			if size += max(int(binary.BigEndian.Uint16(b[2:])), 2); len(b) < size {
				return len(p), nil
			}
			h.note(b[1], b[4:size])
		}
		h.pending = b[size:]
	}
	return len(p), nil
}

func isFrame(marker byte) bool {
	return marker >= jpegBaseline && marker <= jpegLastFrame && marker != jpegHuffman && marker != jpegConditions
}

func (h *jpegHeader) note(marker byte, data []byte) {
	switch {
	case marker == jpegScan && len(data) > 0:
		h.scanned, h.done = int(data[0]), true
	case marker == jpegRestarts && len(data) == 2:
		h.restarts = data[0]|data[1] != 0
	case isFrame(marker) && len(data) >= 6:
		h.precision, h.components = int(data[0]), int(data[5])
		for k := 7; k < len(data) && h.components > 1; k += 3 {
			h.subsampled = h.subsampled || data[k] != 0x11
		}
	}
}

// unsupported names the kind of JPEG if the decoder is known to fail on it, and is otherwise "". refused says that the decoder
// has itself found something unsupported.
func (h *jpegHeader) unsupported(refused bool) string {
	switch {
	case h.frame >= jpegArithmetic:
		return "JPEG with arithmetic coding"
	case h.frame > jpegProgressive:
		return "lossless or hierarchical JPEG"
	case h.precision == 12:
		return "12-bit JPEG"
	case !h.subsampled:
		return ""
	case refused && h.components == 4:
		return "subsampled CMYK JPEG"
	case refused:
		return "JPEG with this chroma subsampling"
	case h.restarts && h.frame == jpegProgressive:
		return "progressive JPEG with restart markers and chroma subsampling"
	case h.restarts && h.scanned > 0 && h.scanned < h.components:
		return "JPEG with several scans, restart markers and chroma subsampling"
	}
	return ""
}
