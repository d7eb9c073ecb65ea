package combine

import (
	"maps"
	"slices"

	"github.com/gorun/gorun/test/cluster"
)

// A feature is one choice that a user makes.
type feature struct {
	name string
	// values starts with the default. One that is listed twice is drawn twice as often.
	values []string
	// flags returns gorun's flags for any value but "off". It is nil for a feature that
	// changes the hosts or the course of the test instead.
	flags func(j *job, value string) []string
}

var (
	often  = []string{"off", "on"}
	seldom = []string{"off", "off", "off", "on"} // for what takes long
)

var features = []feature{
	{"backend", []string{"gloo", "gloo", "gloo", "openmpi", "mpich", "srun", "tasks"}, backendFlags},
	{"slurm", often, nil},
	{"homes", []string{"shared", "private"}, nil},
	{"sync", often, words("--sync")},
	{"setup", often, func(j *job, _ string) []string { return []string{"--setup", "source setup.sh " + j.dir} }},
	// The machine's own /usr gives the image its MPIs.
	{"container", seldom, words("--container", cluster.Image, "--container-args", "--bind /srv,/usr,/etc/openmpi,/etc/alternatives,/opt/gorun-test")},
	{"detach", often, words("--detach")},
	{"coordinator", seldom, words("--coordinator", "a")},
	{"restarts", often, words("--max-restarts", "1")},
	{"spares", often, nil},
	{"preload", seldom, words("--preload", "model")},
	// With this, the job is requeued once, and the event comes in its second run.
	{"requeue", seldom, words("--requeue", "--signal-before", "USR1@59m56s")},
	{"elastic", seldom, words("--min-np", "1", "--max-np", "3")},
	{"placeholders", []string{"off", "off", "expand", "per-host", "service", "service-host"}, placeholderFlags},
	{"trace", seldom, words("--trace-collectives")},
	{"logs", often, words("--output-filename", logsDir)},
	{"report", often, func(j *job, _ string) []string { return []string{"--report", j.dir + "/report.json"} }},
	{"notify", often, func(j *job, _ string) []string { return []string{"--notify", "cat >>" + j.dir + "/events"} }},
	// The twin is a second job with the same flags, directory and hosts. Nothing happens to it.
	{"twin", seldom, nil},
	{"event", slices.Sorted(maps.Keys(events)), nil},
}

func words(flags ...string) func(*job, string) []string {
	return func(*job, string) []string { return flags }
}

func backendFlags(j *job, backend string) []string {
	switch backend {
	case "openmpi":
		return []string{"--mpi", "--mpirun", cluster.OpenMPI4.Mpirun(j.t)}
	case "mpich":
		return []string{"--mpi", "--mpirun", cluster.MPICH5.Mpirun(j.t)}
	case "tasks":
		return []string{"--srun", "--srun-args=--mpi=pmi2"}
	}
	return []string{"--" + backend}
}

func placeholderFlags(j *job, value string) []string {
	if value == "per-host" {
		// Each host's one process plays a rank.
		return []string{"--per-host", "-x", "PLACE={node_rank}/{nnodes}", "-x", "RANK={node_rank}", "-x", "WORLD_SIZE={nnodes}",
			"-x", "MASTER_ADDR={master_addr}", "-x", "MASTER_PORT={master_port}"}
	}
	flags := []string{"-x", "PLACE={rank}/{world_size}"}
	if value == "expand" {
		return append(flags, "--expand")
	}
	flags = append(flags, "--service", "server=python3 -SB server.py "+j.dir+" {server.port}")
	if value == "service-host" {
		flags = append(flags, "--service-on", "server=hosts:1")
	}
	return flags
}

// A refusal is a pair of values that gorun must not run together.
type refusal struct {
	pair
	status  int
	message string
}

var refusals = []refusal{
	{pair{{"elastic", "on"}, {"placeholders", "expand"}}, 2, "--expand is for jobs that restart"},
	{pair{{"elastic", "on"}, {"placeholders", "service"}}, 2, "--service is for jobs that restart"},
	{pair{{"elastic", "on"}, {"placeholders", "service-host"}}, 2, "--service is for jobs that restart"},
	{pair{{"elastic", "on"}, {"placeholders", "per-host"}}, 2, "--per-host is for jobs that restart"},
	{pair{{"backend", "openmpi"}, {"placeholders", "per-host"}}, 2, "--per-host cannot go with --mpi"},
	{pair{{"backend", "mpich"}, {"placeholders", "per-host"}}, 2, "--per-host cannot go with --mpi"},
	{pair{{"backend", "tasks"}, {"placeholders", "per-host"}}, 2, "--per-host cannot go with --srun-args=--mpi"},
	{pair{{"backend", "srun"}, {"slurm", "off"}}, 2, "srun"},
	{pair{{"backend", "tasks"}, {"slurm", "off"}}, 2, "srun"},
	{pair{{"slurm", "off"}, {"requeue", "on"}}, 2, "--requeue needs a Slurm batch job"},
	{pair{{"backend", "openmpi"}, {"elastic", "on"}}, 2, "an elastic job needs the built-in launcher"},
	{pair{{"backend", "mpich"}, {"elastic", "on"}}, 2, "an elastic job needs the built-in launcher"},
}
