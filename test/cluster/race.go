package cluster

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
)

// An agent's standard error reaches nobody, so the race detector writes files.
const (
	raceLog     = Shared + "/.race"
	raceOptions = "atexit_sleep_ms=0 log_path=" + raceLog
)

// raceBuild reports whether the calling program was built with -race. The gorun
// under test is then built so too.
func raceBuild() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func (c *Cluster) reportRaces() {
	logs, _ := filepath.Glob(c.fabric.Path(raceLog + ".*"))
	for _, log := range logs {
		report, err := os.ReadFile(log)
		c.check(err)
		c.t.Fatalf("a gorun process had a data race:\n%s", report)
	}
}
