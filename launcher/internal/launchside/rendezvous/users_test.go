package rendezvous

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gorun/gorun/launcher/internal/centre/wire"
)

func TestAHomeOnAFileServerClosesTheJob(t *testing.T) {
	var stat unix.Statfs_t
	check(t, unix.Statfs(t.TempDir(), &stat))
	before := networkFileSystems
	networkFileSystems = []uint32{uint32(stat.Type)}
	defer func() { networkFileSystems = before }()

	server := startServer(t, newConfig(t))
	_, err := join(t, server, "b", 1, func(c *Config) { c.Environ = []string{"HOME=" + t.TempDir()} })
	if !strings.Contains(fmt.Sprint(err), "cannot read the secret in the home") {
		t.Errorf("with another home: %v", err)
	}
	_, err = join(t, server, "b", 1, nil)
	check(t, err)
}

func TestOnlyAProvenNodeMaySendALargeFrame(t *testing.T) {
	server := startServer(t, newConfig(t))
	for i, home := range []string{server.config.Environ[0], "HOME=" + t.TempDir()} {
		node, err := join(t, server, "b", i+1, func(c *Config) { c.Environ = []string{home} })
		check(t, err)
		// The server gives credit for so much output, if it has read it.
		node.conn.Send(wire.Output{Data: make([]byte, heartbeat.Window)})
		if _, err := node.conn.Receive(); (err == nil) != node.proven || node.proven != (i == 0) {
			t.Errorf("proven %v: got %v", node.proven, err)
		}
	}
}
