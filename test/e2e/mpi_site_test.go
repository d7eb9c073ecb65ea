package e2e

// These scenarios hold gorun to what users and sites have told their MPI.

import (
	"slices"
	"strings"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

var openMPIs = []cluster.MPI{cluster.OpenMPI4, cluster.OpenMPI5}

// show returns a command that prints the values of variables, on one line.
func show(names ...string) []string {
	return []string{"sh", "-c", `echo "${` + strings.Join(names, `-unset} ${`) + `-unset}"`}
}

func TestMpirunLeavesPathsCPUsAndArgumentsAlone(t *testing.T) {
	eachMPI(t, dialects, cluster.Config{}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		env := mpiEnv(t, mpi)
		path := "/my/bin:" + strings.TrimPrefix(mpi.Path(t), "PATH=")
		gorun := withEnv(c, append(env, "PATH="+path), "--mpi", "-H", "localhost:2,b")
		want := path + " unset"
		wantRanks(t, gorun(show("PATH", "LD_LIBRARY_PATH")...).Wait().Want(0), want, want, want)

		// mpirun runs on the head, whose devices are not b's.
		gpus := withEnv(c, append(env, "CUDA_VISIBLE_DEVICES=3"), "--mpi", "-H", "localhost,b")(show("CUDA_VISIBLE_DEVICES")...)
		wantRanks(t, gpus.Wait().Want(0), "3", "unset")

		showCPUs := []string{"sh", "-c", showCPUs}
		all := strings.TrimSpace(c.Head.Run(showCPUs...).Stdout)
		wantRanks(t, gorun(showCPUs...).Wait().Want(0), all, all, all)
		one := strings.Split(all, ",")[0]
		narrowed := cluster.Cmd{Args: slices.Concat([]string{"taskset", "-c", one, "gorun", "--mpi", "-np", "2"}, showCPUs), Env: env}
		wantRanks(t, c.Head.Start(narrowed).Wait().Want(0), one, one)
		if all != one {
			asked := []string{"--binding-args", "-bind-to hwthread"}
			if mpi == cluster.IntelMPI {
				asked = []string{"--mpi-args", "-genv I_MPI_PIN_DOMAIN 1"}
			}
			r := withEnv(c, env, asked...)(append([]string{"-H", "a"}, showCPUs...)...).Wait().Want(0)
			if got := byRank(r.Stdout)[0][0]; strings.Contains(got, ",") {
				t.Errorf("a rank that was to be bound has CPUs %s", got)
			}
		}

		many := slices.Repeat([]string{strings.Repeat("x", 60)}, 5000)
		wantRanks(t, gorun(append([]string{"sh", "-c", "echo $#", "sh"}, many...)...).Wait().Want(0), "5000", "5000", "5000")
		c.AssertClean()
	})
}

func TestAPrefixThatIsAskedForFollowsTheUsersPaths(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, SystemMPI: true})
	gorun := withEnv(c, []string{"LD_LIBRARY_PATH=/my/lib"}, "--mpi-args", "--prefix /usr", "-H", "a:2,b:1")
	const want = "/my/lib:/usr/lib"
	wantRanks(t, gorun(show("LD_LIBRARY_PATH")...).Wait().Want(0), want, want, want)
}

func TestVariablesInMPIArgsActAsGorunsOwn(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, SystemMPI: true})
	const want = "2,3 1234 /mine"
	command := show("CUDA_VISIBLE_DEVICES", "MASTER_PORT", "LD_LIBRARY_PATH")
	const open, hydra = "-x CUDA_VISIBLE_DEVICES -x MASTER_PORT=1234 -x LD_LIBRARY_PATH=$MINE", "-genvlist CUDA_VISIBLE_DEVICES -genv MASTER_PORT 1234 -env LD_LIBRARY_PATH=${MINE}"
	for _, words := range [][]string{
		{"gorun", "-H", "a,b", "--mpi", "--mpi-args", open},
		{"gorun", "-H", "a,b", "--mpi", "--mpirun", cluster.MPICH5.Mpirun(t), "--mpi-args", hydra},
		{"gorun", "-H", "a,b", "--gloo", "--mpi-args", open},
		{"salloc", "-Q", "-N", "2", "gorun", "--srun", "--mpi-args", open},
	} {
		if words[0] == "salloc" {
			c.StartSlurm() // which ends SSH
		}
		r := c.Head.Start(cluster.Cmd{Args: append(words, command...), Env: []string{"CUDA_VISIBLE_DEVICES=2,3", "MINE=/mine"}}).Wait()
		wantRanks(t, r.Want(0).WantNo("ignoring"), want, want)
	}

	underSrun := []string{"salloc", "-Q", "-N", "2", "gorun", "--srun", "--mpi-args", "--mca pml ob1", "sh", "-c", "echo $OMPI_MCA_pml $#", "sh"}
	many := slices.Repeat([]string{strings.Repeat("x", 60)}, 5000)
	wantRanks(t, c.Head.Run(append(underSrun, many...)...).Want(0).WantNo("ignoring"), "ob1 5000", "ob1 5000")
}

func TestMPIArgsThatWorkUnderHorovodrun(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, SystemMPI: true})
	gorun := func(mpiArgs string, args ...string) cluster.Result {
		return c.Gorun(append([]string{"-np", "2", "-H", "a:2,b:2", "--mpi-args", mpiArgs}, args...)...).Want(0)
	}
	wantRanks(t, gorun("-npernode 1", "hostname"), "a", "b")
	wantRanks(t, gorun("--map-by node", "hostname"), "a", "b")
	wantRanks(t, gorun("-wdir /var/tmp --tag-output", "pwd"), "/var/tmp", "/var/tmp")
	wantRanks(t, gorun("--oversubscribe nice -n 39", "nice"), "19", "19") // the most, from any niceness
	gorun("--output-filename logs --stdin 1", "echo", "kept").WantStderr("ignoring --stdin")
	wantEqual(t, "log", c.Head.ReadFile("logs/rank.1/stdout"), "[1]<stdout>:kept\n")
	c.Gorun("--mpi-args", "-np many", "true").Want(2).WantStderr("--mpi-args", `"many"`)
}

func TestMpirunsDefaultHostfileAndRemoteShell(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, SystemMPI: true, SSHPort: 2222})
	c.Head.WriteFile("hosts", "a slots=2\nb slots=2\n", 0o644)
	// As Kubeflow's MPI operator sets them.
	gorun := withEnv(c, []string{"OMPI_MCA_orte_default_hostfile=hosts", "OMPI_MCA_plm_rsh_args=-o ConnectionAttempts=10 -p 2222"})
	wantRanks(t, gorun("-np", "4", "hostname").Wait().Want(0).WantStderr("OMPI_MCA_orte_default_hostfile").WantNo("built-in"), "a", "a", "b", "b")
	wantRanks(t, gorun("-H", "b", "hostname").Wait().Want(0), "b")

	c.Head.WriteFile("names", "a\nb\n", 0o644)
	hydra := append(mpiEnv(t, cluster.MPICH5), "HYDRA_HOST_FILE=names", "HYDRA_LAUNCHER_EXTRA_ARGS=-p 2222")
	wantRanks(t, withEnv(c, hydra)("--mpi", "-np", "3", "hostname").Wait().Want(0), "a", "a", "b")

	c.Head.WriteFile(".openmpi/mca-params.conf", "orte_default_hostfile = hosts\nplm_rsh_args = -p 2222\n", 0o644)
	wantRanks(t, c.Gorun("--mpi", "-np", "3", "hostname").Want(0).WantStderr("mca-params.conf"), "a", "a", "b")
	wantRanks(t, withEnv(c, mpiEnv(t, cluster.OpenMPI5))("--mpi", "hostname").Wait().Want(0), "a", "a", "b", "b")
	withEnv(c, []string{"HYDRA_HOST_FILE=gone"})("true").Wait().Want(2).WantStderr("HYDRA_HOST_FILE", "gone")
	c.AssertClean()
}

func TestOpenMPIsFilesOnAnyHostAreHonoured(t *testing.T) {
	eachMPI(t, openMPIs, cluster.Config{PrivateHomes: true}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		c.AddNetwork("eth1", "10.79.0.0/16", c.Workers...)
		gorun := withEnv(c, mpiEnv(t, mpi), "--mpi", "-H", "a,b")
		found := func(fact string, flags ...string) string {
			t.Helper()
			hosts := probed(t, gorun(append(flags, "python3", probe, mpi.Library(t))...).Wait())
			return hosts["a"][fact] + ", " + hosts["b"][fact]
		}
		const params = ".openmpi/mca-params.conf"
		// Neither the launcher nor mpirun's host has this file.
		c.Host("b").WriteFile(params, "btl_tcp_if_exclude = lo,eth0\n", 0o644)
		wantEqual(t, "network", found("network"), "10.79, 10.79")
		wantEqual(t, "network under the flag", found("network", "--network-interface", "eth0"), "10.77, 10.77")

		if mpi == cluster.OpenMPI5 {
			for _, h := range c.Workers {
				h.WriteFile(params, "pml = ucx\npml_ucx_tls = any\npml_ucx_devices = any\nosc = ^ucx\n", 0o644)
			}
			wantEqual(t, "pml", found("pml"), "ucx, ucx")
			wantEqual(t, "pml under --tcp", found("pml", "--tcp"), "ob1, ob1")
			c.Host("a").WriteFile(params, "", 0o644)
		} else {
			const installed = "/etc/openmpi/openmpi-mca-params.conf"
			debians := c.Host("a").ReadFile(installed)
			c.Host("b").WriteFile(params, "", 0o644)
			c.Host("a").WriteFile(installed, debians+"\nbtl_tcp_if_exclude = lo,eth0\noob_tcp_if_exclude = lo\n", 0o644)
			wantEqual(t, "network by the installation's file", found("network"), "10.79, 10.79")
			c.Host("a").WriteFile(installed, debians, 0o644)
		}

		c.Host("b").RenameInterface("enp7s0")
		c.Host("b").WriteFile(params, "btl_tcp_if_include = enp7s0\n", 0o644)
		wantEqual(t, "network by b's own name", found("network"), "10.77, 10.77")
		c.AssertClean()
	})
}

func TestEachHostHasItsOwnInterfaceUnderEveryMPI(t *testing.T) {
	eachMPI(t, cluster.MPIs(), cluster.Config{}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		c.Host("b").RenameInterface("enp7s0")
		for _, h := range c.All() {
			h.AddDockerBridge()
		}
		sum, gorun := compile(t, c, mpi), withEnv(c, mpiEnv(t, mpi), "--mpi", "-H", "a:2,b:1")
		wantSum(t, gorun(sum).Wait().WantNo("warning"))
		wantSum(t, gorun("--tcp", "--network-interface", "eth0,enp7s0", sum).Wait().WantNo("warning", "WARN"))
		c.AssertClean()
	})
}

func TestTCPLeavesUCXItsOtherTransportsOnEveryBackend(t *testing.T) {
	c := newCluster(t)
	sum := compile(t, c, cluster.MPICH5)
	c.Head.WriteFile("run", "#!/bin/sh\necho $UCX_TLS $FI_PROVIDER\n"+sum+" >/dev/null\n", 0o755)
	for _, backend := range []string{"--mpi", "--gloo"} {
		gorun := withEnv(c, []string{cluster.MPICH5.Path(t), "UCX_TLS=rc,sm,self", "FI_PROVIDER=efa"}, backend, "--tcp", "-np", "2")
		wantRanks(t, gorun("./run").Wait().Want(0), "sm,self,tcp tcp", "sm,self,tcp tcp")
		gorun = withEnv(c, []string{cluster.MPICH5.Path(t)}, backend, "--tcp", "-np", "2")
		wantRanks(t, gorun("./run").Wait().Want(0), "^ib tcp", "^ib tcp")
	}
}

func TestSpawnedProcessesTakeTheSpareSlots(t *testing.T) {
	eachMPI(t, dialects, cluster.Config{}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		const spawn = cluster.Shared + "/spawn"
		mpi.CompileSource(t, "mpi_spawn.c", c.Head.Path(spawn))
		run := func() cluster.Result { return withEnv(c, mpiEnv(t, mpi))("-np", "1", "-H", "a:2,b:2", spawn).Wait() }
		r := run()
		// Open MPI 5.0.11's mpirun has been seen to corrupt its own heap as it spawns.
		for tries := 1; tries < 5 && mpi == cluster.OpenMPI5 && strings.Contains(r.Stderr, "mpirun on a was killed by SIG"); tries++ {
			t.Log(r)
			r = run()
		}
		wantRanks(t, r.Want(0), "children on a b b")
		c.AssertClean()
	})
}

func TestMpirunOnIPv6Literals(t *testing.T) {
	eachMPI(t, cluster.MPIs(), cluster.Config{}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		addresses := c.AddNetwork("eth1", "2001:db8::/64", c.All()...)
		hosts := "[" + addresses[c.Host("a")].String() + "]:2,[" + addresses[c.Host("b")].String() + "]"
		wantSum(t, withEnv(c, mpiEnv(t, mpi))("--mpi", "-H", hosts, compile(t, c, mpi)).Wait())
		c.AssertClean()
	})
}

func TestAnotherOpenMPIOnAWorker(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.Host("b").Root(`mount --bind "$1" "$2"`, cluster.OpenMPI4.Mpirun(t), cluster.OpenMPI5.Mpirun(t))
	gorun := withEnv(c, mpiEnv(t, cluster.OpenMPI5))
	gorun("--mpi", "-H", "a,b", "true").Wait().Want(1).WantStderr("Open MPI 4.1.4 on b", "Open MPI 5.0.11 on a")
	gorun("--mpi", "-H", "b", "true").Wait().Want(1).WantStderr("Open MPI 4.1.4 on b", "Open MPI 5.0.11 where gorun runs")

	// A program that can do without mpirun then runs as under --gloo.
	r := gorun(append([]string{"--report", "report.json", "-H", "a,b"}, show("HOROVOD_CONTROLLER", "OMPI_MCA_btl_tcp_if_include")...)...).Wait()
	wantRanks(t, r.Want(0).WantStderr("using the built-in launcher", "4.1.4"), "gloo unset", "gloo unset")
	if report := c.Head.ReadFile("report.json"); !strings.Contains(report, `"backend": "built-in"`) {
		t.Errorf("the report names another backend:\n%s", report)
	}
	c.AssertClean()
}

func TestAFailureDoesNotWaitForMpirun(t *testing.T) {
	eachMPI(t, dialects, cluster.Config{}, func(t *testing.T, c *cluster.Cluster, mpi cluster.MPI) {
		withEnv(c, mpiEnv(t, mpi))("--mpi", "-H", "a,b", "false").Wait().Want(1).WantNo("to exit")
		c.AssertClean()
	})
}
