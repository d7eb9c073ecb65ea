package task

import (
	"net"

	"golang.org/x/sys/unix"
)

// An abstract socket needs no writable directory, and leaves no file.
func address(name string) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: "@gorun-" + name}
}

func peerUser(fd int) (int, error) {
	cred, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(cred.Uid), nil
}
