package inspect

import "golang.org/x/sys/unix"

// syscalls names the calls that matter here, among those that all processor
// types have. Of any other, the kernel's wchan is shown.
var syscalls = map[int]systemCall{
	unix.SYS_READ:      {name: "read", onFile: true},
	unix.SYS_READV:     {name: "read", onFile: true},
	unix.SYS_PREAD64:   {name: "read", onFile: true},
	unix.SYS_RECVFROM:  {name: "read", onFile: true},
	unix.SYS_RECVMSG:   {name: "read", onFile: true},
	unix.SYS_WRITE:     {name: "write", onFile: true},
	unix.SYS_WRITEV:    {name: "write", onFile: true},
	unix.SYS_PWRITE64:  {name: "write", onFile: true},
	unix.SYS_SENDTO:    {name: "write", onFile: true},
	unix.SYS_FSYNC:     {name: "fsync", onFile: true},
	unix.SYS_FDATASYNC: {name: "fsync", onFile: true},
	unix.SYS_FLOCK:     {name: "flock", onFile: true},
	unix.SYS_FCNTL:     {name: "fcntl", onFile: true},
	unix.SYS_IOCTL:     {name: "ioctl", onFile: true},
	unix.SYS_CONNECT:   {name: "connect", onFile: true},
	unix.SYS_OPENAT:    {name: "open"},
	unix.SYS_FUTEX:     {name: "futex"},
	unix.SYS_WAIT4:     {name: "wait"},
	unix.SYS_WAITID:    {name: "wait"},
}
