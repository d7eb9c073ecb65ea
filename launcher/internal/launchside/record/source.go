package record

import (
	"github.com/gorun/gorun/hostfile"
	"github.com/gorun/gorun/launcher/internal/capability/snapshot"
)

// Source says where the files of a job with --sync and --coordinator come from.
type Source struct {
	// Machine is where the job was typed, and Config what was asked for there.
	Machine string          `json:"machine"`
	Config  snapshot.Config `json:"config"`
	// ID names the coordinator's copy.
	ID string `json:"id"`
}

// On returns the location of the coordinator's copy.
func (s Source) On(coordinator hostfile.Host) snapshot.Location {
	return snapshot.Location{ID: s.ID, Under: s.Config.Under, Hosts: []hostfile.Host{coordinator}, Source: true}
}
