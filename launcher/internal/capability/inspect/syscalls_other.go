//go:build !linux

package inspect

var syscalls map[int]systemCall
