package slowfs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// The parts of the FUSE protocol 7.31 that reading needs. The layouts are those of <linux/fuse.h>.
const (
	opLookup, opForget, opGetattr    = 1, 2, 3
	opOpen, opRead, opRelease        = 14, 15, 18
	opInit, opInterrupt, opForgetAll = 26, 36, 42

	deviceFD      = 3 // the first of ExtraFiles
	requestHeader = 40
	initAsyncRead = 1
	initMaxPages  = 1 << 22
	openDirectIO  = 1
	rootNode      = 1
)

var order = binary.NativeEndian

type server struct {
	Options
	files []*os.File // by node number, from rootNode+1

	mu       sync.Mutex
	inFlight int
	counts   Counts
}

// serve answers requests until the mount ends.
func (s *server) serve() {
	var reads sync.WaitGroup
	defer reads.Wait()
	buffer := make([]byte, 1<<17)
	for {
		n, err := unix.Read(deviceFD, buffer)
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) {
			continue
		} else if err != nil {
			return
		}
		op, id, node, body := order.Uint32(buffer[4:]), order.Uint64(buffer[8:]), order.Uint64(buffer[16:]), buffer[requestHeader:n]
		switch op {
		case opForget, opForgetAll, opInterrupt: // these take no reply
		case opInit:
			reply(id, 0, initReply())
		case opLookup:
			s.lookUp(id, string(bytes.TrimRight(body, "\x00")))
		case opGetattr:
			reply(id, 0, make([]byte, 16), s.attributes(node))
		case opOpen:
			reply(id, 0, make([]byte, 8), order.AppendUint32(nil, openDirectIO), make([]byte, 4))
		case opRelease:
			reply(id, 0)
		case opRead:
			file, offset, size := s.files[node-rootNode-1], int64(order.Uint64(body[8:])), order.Uint32(body[16:])
			direct := order.Uint32(body[32:])&unix.O_DIRECT != 0
			reads.Go(func() { s.read(id, file, offset, int(size), direct) })
		default:
			reply(id, unix.ENOSYS)
		}
	}
}

func reply(id uint64, failure unix.Errno, parts ...[]byte) {
	size := 16
	for _, part := range parts {
		size += len(part)
	}
	header := order.AppendUint64(order.AppendUint32(order.AppendUint32(nil, uint32(size)), uint32(-int32(failure))), id)
	_, _ = unix.Writev(deviceFD, append([][]byte{header}, parts...)) // it fails if the request was given up
}

func initReply() []byte {
	b := make([]byte, 64)
	order.PutUint32(b, 7)
	order.PutUint32(b[4:], 31)
	order.PutUint32(b[8:], 128<<10) // read-ahead
	order.PutUint32(b[12:], initAsyncRead|initMaxPages)
	order.PutUint32(b[20:], 4096) // the largest write
	order.PutUint16(b[28:], 256)  // pages of a request
	return b
}

func (s *server) lookUp(id uint64, name string) {
	file, err := os.Open(filepath.Join(s.Folder, name))
	if err != nil {
		reply(id, unix.ENOENT)
		return
	}
	s.files = append(s.files, file)
	node := uint64(rootNode + len(s.files))
	entry := make([]byte, 40)
	order.PutUint64(entry, node)
	order.PutUint64(entry[16:], 3600) // seconds for which the name is good
	reply(id, 0, entry, s.attributes(node))
}

func (s *server) attributes(node uint64) []byte {
	b, mode := make([]byte, 88), uint32(unix.S_IFDIR|0o555)
	if node != rootNode {
		mode = unix.S_IFREG | 0o444
		if info, err := s.files[node-rootNode-1].Stat(); err == nil {
			order.PutUint64(b[8:], uint64(info.Size()))
		}
	}
	order.PutUint64(b, node)
	order.PutUint32(b[60:], mode)
	order.PutUint32(b[64:], 1) // links
	order.PutUint32(b[68:], uint32(os.Getuid()))
	order.PutUint32(b[72:], uint32(os.Getgid()))
	return b
}

func (s *server) read(id uint64, file *os.File, offset int64, size int, direct bool) {
	s.mu.Lock()
	s.inFlight++
	s.counts.MostInFlight = max(s.counts.MostInFlight, s.inFlight)
	s.mu.Unlock()

	began := time.Now()
	time.Sleep(s.Delay)
	data := make([]byte, size)
	n, _ := file.ReadAt(data, offset) // a short read is the end of the file

	s.mu.Lock()
	s.inFlight--
	s.counts.Reads++
	s.counts.Busy += time.Since(began)
	s.counts.Bytes += int64(n)
	if direct {
		s.counts.DirectReads++
	}
	s.mu.Unlock()
	switch {
	case direct && s.RefuseDirect:
		reply(id, unix.EINVAL)
	case s.FailFrom > 0 && offset+int64(size) > s.FailFrom:
		reply(id, unix.EIO)
	default:
		reply(id, 0, data[:n])
	}
}
