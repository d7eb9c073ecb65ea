package stdin

import (
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// lookAhead is how much of a pipe or a socket is looked at in one round trip to the rank.
const lookAhead = proctree.WidePipe

// kernelBuffer is a pipe or a socket. The kernel shows only what is at its head.
type kernelBuffer struct {
	file   *os.File
	isPipe bool
}

func openSpecial(file *os.File, mode os.FileMode) source {
	if mode&(os.ModeNamedPipe|os.ModeSocket) == 0 {
		return stream{file}
	}
	return &kernelBuffer{file: file, isPipe: mode&os.ModeNamedPipe != 0}
}

func (*kernelBuffer) headOnly() bool { return true }

// withCopy calls f with a descriptor of its own, so that f may wait without keeping the
// file's owner from closing it.
func (b *kernelBuffer) withCopy(f func(fd int) error) error {
	var fd int
	var dupErr error
	err := proctree.WithDescriptor(b.file, func(own int) { fd, dupErr = unix.FcntlInt(uintptr(own), unix.F_DUPFD_CLOEXEC, 0) })
	err = errors.Join(err, dupErr)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	return f(fd)
}

func (b *kernelBuffer) look(ctx context.Context) (seen []byte, err error) {
	woken, wake, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _, _ = woken.Close(), wake.Close() }()
	defer context.AfterFunc(ctx, func() { _ = wake.Close() })()
	err = b.withCopy(func(fd int) error {
		for ctx.Err() == nil {
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}, {Fd: int32(woken.Fd())}}, -1)
			seen, err = b.peek(fd)
			if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
				return err
			}
		}
		return ctx.Err()
	})
	if err == nil && len(seen) == 0 {
		err = io.EOF
	}
	return seen, err
}

func (b *kernelBuffer) peek(fd int) ([]byte, error) {
	if !b.isPipe {
		seen := make([]byte, min(max(proctree.Unread(fd), 1), lookAhead))
		n, _, err := unix.Recvfrom(fd, seen, unix.MSG_PEEK|unix.MSG_DONTWAIT)
		return seen[:max(n, 0)], err
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, err
	}
	defer func() { _, _ = unix.Close(ends[0]), unix.Close(ends[1]) }()
	proctree.Widen(ends[1])
	filled, err := unix.Tee(fd, ends[1], lookAhead, unix.SPLICE_F_NONBLOCK)
	if err != nil || filled == 0 {
		return nil, err
	}
	data := make([]byte, filled)
	_, err = unix.Read(ends[0], data)
	return data, err
}

// take never waits, as another reader of the same input may have taken the bytes first.
func (b *kernelBuffer) take(n int) {
	_ = b.withCopy(func(fd int) error {
		if !b.isPipe {
			_, _, err := unix.Recvfrom(fd, make([]byte, n), unix.MSG_DONTWAIT)
			return err
		}
		if n >= chunkSize/2 {
			proctree.Widen(fd) // The rank reads in bulk, and each round trip brings it only what the pipe holds.
		}
		null, err := unix.Open(os.DevNull, unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer func() { _ = unix.Close(null) }()
		_, err = unix.Splice(fd, nil, null, nil, n, unix.SPLICE_F_NONBLOCK)
		return err
	})
}
