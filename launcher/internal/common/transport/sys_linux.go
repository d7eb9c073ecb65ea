package transport

import (
	"math"
	"net"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/common/proctree"
)

// tcpRTOMaxMS is TCP_RTO_MAX_MS, from Linux 6.15.
const tcpRTOMaxMS = 44

// outlastOutages leaves it to the heartbeats to give a host up. TCP is told
// never to, and to resend often: its doubling pauses would otherwise stretch an
// outage to up to twice its length. Older kernels ignore what they lack.
func outlastOutages(conn net.Conn) {
	setTCPOption(conn, unix.TCP_USER_TIMEOUT, math.MaxInt32)
	setTCPOption(conn, unix.TCP_THIN_LINEAR_TIMEOUTS, 1)
	setTCPOption(conn, tcpRTOMaxMS, 1000)
}

// ackNow acknowledges what has arrived. Without a terminal sshd leaves Nagle's
// algorithm on, so a delayed acknowledgement holds its next message for 40 ms.
func ackNow(conn net.Conn) { setTCPOption(conn, unix.TCP_QUICKACK, 1) }

func setTCPOption(conn net.Conn, option, value int) {
	if socket, ok := conn.(syscall.Conn); ok {
		_ = proctree.WithDescriptor(socket, func(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, option, value) })
	}
}

// dieWithParent ends an ssh that would go on waiting for a silent host after
// the launcher was killed.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGTERM }
