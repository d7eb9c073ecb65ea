package cluster

import (
	"bytes"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Delay holds up the host's packets on the first network, for that long in each
// direction. It carries them itself, as some kernels lack netem.
func (h *Host) Delay(delay time.Duration) {
	h.c.t.Helper()
	port := h.port(h.bridges[0])
	near, far := h.c.openTap(port+"n"), h.c.openTap(port+"f")
	h.c.check(h.c.fabric.ip(fmt.Sprintf(`link add %[1]sb type bridge mcast_snooping 0
link set %[1]sb addrgenmode none up
link set %[1]s master %[1]sb
link set %[1]sn addrgenmode none txqueuelen 10000 master %[1]sb up
link set %[1]sf addrgenmode none txqueuelen 10000 master %[2]s up
`, port, h.bridges[0])))
	go carry(near, far, delay)
	go carry(far, near, delay)
}

func (c *Cluster) openTap(name string) (tap *os.File) {
	c.t.Helper()
	c.check(c.fabric.Do(func() error {
		request, err := unix.NewIfreq(name)
		if err != nil {
			return err
		}
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		if err != nil {
			return fmt.Errorf("open /dev/net/tun: %w", err)
		}
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
		tap = os.NewFile(uintptr(fd), name) // Go can poll it only once it is attached
		c.t.Cleanup(func() { _ = tap.Close() })
		return err
	}))
	return tap
}

// carry passes on each frame after the delay, until from is closed.
func carry(from, to *os.File, delay time.Duration) {
	type frame struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan frame, 1<<16)
	defer close(inFlight)
	go func() {
		for f := range inFlight {
			time.Sleep(time.Until(f.due))
			_, _ = to.Write(f.data) // a network may lose frames
		}
	}()
	for buffer := make([]byte, 1<<16); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		inFlight <- frame{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
	}
}
