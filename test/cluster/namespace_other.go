//go:build !linux

package cluster

import "errors"

// Do calls f inside the host, which takes Linux.
func (h *Host) Do(f func() error) error { return errors.ErrUnsupported }

func (h *Host) bootFabric() error { return errors.ErrUnsupported }
func (h *Host) boot() error       { return errors.ErrUnsupported }
