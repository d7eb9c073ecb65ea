//go:build !linux

package transport

import (
	"net"
	"syscall"
)

// These refinements need Linux; see sys_linux.go.

func outlastOutages(net.Conn)            {}
func ackNow(net.Conn)                    {}
func dieWithParent(*syscall.SysProcAttr) {}
