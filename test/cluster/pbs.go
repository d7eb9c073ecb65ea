package cluster

import (
	"cmp"
	"fmt"
	"os"
	"strings"
)

// PBSPort is where the stand-in for PBS needs the hosts' sshd: [Config.SSHPort].
const PBSPort = 6878

// pbsConf takes the installation, and whether the host is the server or a node.
const pbsConf = `PBS_EXEC=%s
PBS_HOME=/run/pbs
PBS_SERVER=head
PBS_START_SERVER=%[2]d
PBS_START_SCHED=%[2]d
PBS_START_COMM=%[2]d
PBS_START_MOM=%[3]d
PBS_SCP=/bin/false
`

// PBSBin returns the directory of PBS's commands, which is not on PATH.
func PBSBin() string { return cmp.Or(os.Getenv("GORUN_TEST_PBS"), fakePBSPrefix) + "/bin" }

const fakePBSPrefix = "/srv/pbs"

// StartPBS makes the workers the nodes of a PBS. No package has one, so it is the
// stand-in test/e2e/testdata/pbs.py, unless GORUN_TEST_PBS names an installed OpenPBS.
func (c *Cluster) StartPBS() {
	c.t.Helper()
	prefix := os.Getenv("GORUN_TEST_PBS")
	if prefix == "" {
		c.fakePBS()
		return
	}
	for _, h := range c.All() {
		server := 0
		if h == c.Head {
			server = 1
		}
		h.WriteFile("/etc/pbs.conf", fmt.Sprintf(pbsConf, prefix, server, 1-server), 0o644)
		h.Root(`mkdir -m 1777 /run/postgresql
"$1"/libexec/pbs_habitat
printf '%s\n' '$usecp *:/home /home' >>/run/pbs/mom_priv/config
"$1"/libexec/pbs_init.d start >/var/log/pbs 2>&1`, prefix)
	}
	for _, h := range c.Workers {
		c.Head.Root(`"$1"/bin/qmgr -c "create node $2 resources_available.ncpus=8"`, prefix, h.Name)
	}
	c.Eventually("free PBS nodes", func() bool {
		return strings.Count(c.Head.Run(prefix+"/bin/pbsnodes", "-a").Stdout, "state = free") == len(c.Workers)
	})
}

func (c *Cluster) fakePBS() {
	c.t.Helper()
	Program(c.t, "python3")
	c.Head.Root(`mkdir -p "$1"/bin; for name in qsub pbs_tmrsh pbsdsh; do cp "$2" "$1"/bin/$name; done`,
		fakePBSPrefix, Source+"/test/e2e/testdata/pbs.py")
	for _, h := range c.Workers {
		h.WriteFile("/etc/pbs.conf", fmt.Sprintf(pbsConf, fakePBSPrefix, 0, 1), 0o644)
		h.Root("mkdir -p -m 1777 /run/pbs/aux")
	}
}
