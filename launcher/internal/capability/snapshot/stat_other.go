//go:build !linux

package snapshot

func statAt(dir int, name string) (status, error) { return cachedStatAt(dir, name) }

func hidesWrites(string) bool { return false }
