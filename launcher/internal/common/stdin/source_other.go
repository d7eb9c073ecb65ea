//go:build !linux

package stdin

import (
	"os"
)

// Only Linux can look into a pipe.
func openSpecial(file *os.File, _ os.FileMode) source { return stream{file} }
