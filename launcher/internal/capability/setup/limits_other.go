//go:build !linux

package setup

// Only Linux tells of another process's limits.
func limitsOf(int) []Limit { return nil }

func (Limit) adopt() {}
