package tty

import "golang.org/x/sys/unix"

const (
	getModes, setModes = unix.TCGETS, unix.TCSETS
	// noKey in place of a special key turns it off.
	noKey = 0
)
