package task

import (
	"net"

	"golang.org/x/sys/unix"
)

func address(name string) *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: "/tmp/gorun-" + name + ".sock"}
}

func peerUser(fd int) (int, error) {
	cred, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(cred.Uid), nil
}
