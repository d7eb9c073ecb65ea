//go:build !linux

package snapshot

func statAt(dir int, name string) (status, error) { return cachedStatAt(dir, name) }

func keepsTimes(string) bool { return false }
