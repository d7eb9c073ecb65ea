package cluster

import "strings"

// AllocationHolder is in the arguments of the processes that keep an allocation
// of [Cluster.Allocate]. It is for the exceptions of [Cluster.AssertClean].
const AllocationHolder = "sleep infinity"

// Allocate takes a Slurm allocation with these options of salloc's, for as long
// as the cluster lasts. It returns the variables that put a command inside it.
func (c *Cluster) Allocate(options ...string) (env []string) {
	c.t.Helper()
	holder := c.Head.Start(Cmd{Args: append(append([]string{"salloc"}, options...),
		"sh", "-c", "env | grep ^SLURM_; echo granted.; exec "+AllocationHolder)})
	holder.Await("granted.\n")
	return strings.Split(strings.TrimSuffix(holder.Stdout(), "\ngranted.\n"), "\n")
}
