package cluster

import "strings"

// GridEngineEnv leads Grid Engine's programs to the cluster's own installation.
var GridEngineEnv = []string{"SGE_ROOT=/srv/gridengine", "SGE_CELL=default"}

// makeGridEngineCell makes a cell on the shared disk out of Debian's defaults.
const makeGridEngineCell = `mkdir -p "$SGE_ROOT/default/common" "$SGE_ROOT/spool/qmaster/job_scripts" "$SGE_ROOT/spool/db"
cd "$SGE_ROOT"
for name in bin lib util utilbin; do ln -s /var/lib/gridengine/$name; done
echo head >default/common/act_qmaster
adapt() { sed "s|/var/spool/gridengine|$SGE_ROOT/spool|; s|spooldb|db|; s|sgeadmin|none|; s|/usr/bin/mail|/bin/true|" "$1"; }
adapt /usr/share/gridengine/default-bootstrap >default/common/bootstrap
adapt /usr/share/gridengine/default-configuration >configuration
PATH=/usr/lib/gridengine:$PATH
spoolinit berkeleydb libspoolb "$SGE_ROOT/spool/db" init
spooldefaults configuration configuration
spooldefaults complexes util/resources/centry
spooldefaults usersets util/resources/usersets
spooldefaults managers root`

// configureGridEngine takes the queue's slots, and then the hosts. It tells the
// scheduler not to dawdle, and to ignore the machine's load.
const configureGridEngine = `cd "$SGE_ROOT"
slots=$1; shift
qconf -as head
for host; do qconf -ah "$host"; done
qconf -Ap util/resources/pe/mpi
sed 's/^pe_name.*/pe_name loose/; s/^control_slaves.*/control_slaves FALSE/' util/resources/pe/mpi >pe
qconf -Ap pe
qconf -ssconf | sed 's/^schedule_interval.*/schedule_interval 0:0:1/; s/^flush_submit_sec.*/flush_submit_sec 1/' >scheduler
qconf -Msconf scheduler
qconf -sq | sed "s/^qname.*/qname all.q/; s/^hostlist.*/hostlist $*/; s/^slots.*/slots $slots/; s/^pe_list.*/pe_list mpi loose/
	s/^load_thresholds.*/load_thresholds NONE/; s|^shell .*|shell /bin/sh|" >queue
qconf -Aq queue`

// StartGridEngine makes the workers the execution hosts of a real Grid Engine,
// controlled from the head. Its queue all.q has these slots, such as "1,[a=2]".
// The parallel environment "mpi" lets a job start tasks, and "loose" does not.
func (c *Cluster) StartGridEngine(slots string) {
	c.t.Helper()
	for _, name := range []string{"sge_qmaster", "sge_execd", "qrsh"} {
		Program(c.t, name)
	}
	root := func(h *Host, args ...string) Result {
		c.t.Helper()
		return h.Start(Cmd{Args: args, Env: GridEngineEnv, User: "root"}).Wait()
	}
	root(c.Head, "sh", "-ec", makeGridEngineCell).Want(0)
	root(c.Head, "sge_qmaster").Want(0)
	c.Eventually("Grid Engine's master", func() bool { return root(c.Head, "qconf", "-sh").Status == 0 })
	configure := []string{"sh", "-ec", configureGridEngine, "sh", slots}
	for _, h := range c.Workers {
		configure = append(configure, h.Name)
	}
	root(c.Head, configure...).Want(0)
	for _, h := range c.Workers {
		root(h, "sge_execd").Want(0)
	}
	c.Eventually("Grid Engine's hosts", func() bool {
		return strings.TrimSpace(root(c.Head, "qselect", "-qs", "u").Stdout) == ""
	})
}
