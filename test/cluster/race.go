package cluster

import (
	"os"
	"path/filepath"
)

// An agent's standard error reaches nobody, so the race detector writes files.
const (
	raceLog     = Shared + "/.race"
	raceOptions = "atexit_sleep_ms=0 log_path=" + raceLog
)

// raceBuild reports whether gorun itself is to run under the race detector.
func raceBuild() bool { return os.Getenv("GORUN_TEST_RACE") != "" }

func (c *Cluster) reportRaces() {
	logs, _ := filepath.Glob(c.fabric.Path(raceLog + ".*"))
	for _, log := range logs {
		report, err := os.ReadFile(log)
		c.check(err)
		c.t.Fatalf("a gorun process had a data race:\n%s", report)
	}
}
