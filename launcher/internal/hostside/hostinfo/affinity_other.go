//go:build !linux

package hostinfo

import "errors"

func affinity() ([]int, error) { return nil, errors.ErrUnsupported }
