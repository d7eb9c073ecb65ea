package e2e

import (
	"slices"
	"testing"

	"github.com/gorun/gorun/test/cluster"
)

// The ranks run on a and b, the HTTP server on c, and Redis on d.
func TestPyTorchUsesRedisAndASlowServer(t *testing.T) {
	t.Parallel()
	hosts := []string{"a", "b", "c", "d"}
	run := func(t *testing.T, c *cluster.Cluster, start starter) {
		job := start(slices.Concat([]string{
			"--service", "gen=python3 " + testdata + "frameworks/slow_server.py {host_addr} {gen.port}", "--service-on", "gen=hosts:1", "--service-ready", "gen=/health",
			"--service", "store=redis-server --bind {host_addr} --port {store.port} --protected-mode no --save ''", "--service-on", "store=hosts:1",
			"--service-setup", "store=PATH=" + cluster.Tool(t, "redis/bin") + ":$PATH",
		}, framework(t, "torch", "services", "http://{gen.addr}:{gen.port}"))...)
		job.Await("GET /health: answered 503")
		wantEqual(t, "the output before the first service is ready", job.Stdout(), "")
		c.Head.WriteFile("loaded", "", 0o644)
		wantOneJob(job)
		job.Wait().WantStderr("service gen is ready on c", "service store is ready on d").WantStdout("[store]<stdout>:", "Redis is now ready to exit")
		c.AssertClean(cluster.AllocationHolder)
	}
	t.Run("ssh", func(t *testing.T) {
		c := newClusterWith(t, cluster.Config{Hosts: hosts, GorunEverywhere: true})
		run(t, c, withEnv(c, deadProxy, "-H", "a,b,c,d"))
	})
	t.Run("slurm", func(t *testing.T) {
		c := newSlurm(t, hosts...)
		run(t, c, withEnv(c, slices.Concat(deadProxy, c.Allocate("-N4", "--ntasks-per-node=1"))))
	})
}

func TestASpareTakesOverTheExamplesServer(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b", "c"}, GorunEverywhere: true})
	example := examples + "with_server.py"
	job := withEnv(c, nil, "--gloo", "-H", "a:2,b,c", "-np", "2", "--max-restarts", "1", "--service-on", "weights=hosts:1",
		"--service", "weights=python3 "+example+" serve {host_addr} {weights.port}")(
		"sh", "-c", `[ $GORUN_RESTART_COUNT = 1 ] || exec sleep 600; exec "$@"`, "sh", "python3", example, "train", "{weights.addr}", "{weights.port}")
	job.Await("service weights is ready on c")
	c.Host("c").Crash()
	job.Wait().Want(0).WantStderr("lost a host: c", "without c, with b", "service weights is ready on b").WantStdout("[1]<stdout>:y = 3.00x + 1.00")
}

// Only the config file says to start several processes on a host, and to use bf16.
func TestAccelerateFormsOneJobPerHost(t *testing.T) {
	c := newClusterWith(t, cluster.Config{Hosts: []string{"a", "b"}, GorunEverywhere: true})
	c.Head.WriteFile("config.yaml", "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_GPU\nmixed_precision: bf16\nrdzv_backend: static\nsame_network: true\n", 0o644)
	c.Head.WriteFile("train.py", `import torch, accelerate
a = accelerate.Accelerator(cpu=True)
print(f"{a.process_index} {a.num_processes} {a.mixed_precision} {a.reduce(torch.tensor(a.process_index)).item()}\n", end="")
a.end_training()
`, 0o644)
	job := withEnv(c, deadProxy, "-H", "a:2,b:2", "--per-host")(cluster.Tool(t, "torch/bin/accelerate"), "launch", "--config_file", "config.yaml",
		"--num_machines", "{nnodes}", "--num_processes", "{world_size}", "--machine_rank", "{node_rank}",
		"--main_process_ip", "{master_addr}", "--main_process_port", "{master_port}", "train.py")
	job.Wait().Want(0).WantStdout("0 4 bf16 6", "1 4 bf16 6", "2 4 bf16 6", "3 4 bf16 6")
}

// The service takes c and d. Each of a and b gets one process, which stands for two slots.
func TestPerHostBesideAServiceOnTwoHosts(t *testing.T) {
	t.Parallel()
	hosts := []string{"a", "b", "c", "d"}
	run := func(t *testing.T, c *cluster.Cluster, start starter) {
		const service = `gen=sh -c 'echo $(hostname) {node_rank} {nnodes} >>"$0"; exec sleep 600' ` + cluster.Shared + "/gen"
		job := start("--service", service, "--service-on", "gen=hosts:2", "--service-ready", "gen=test $(wc -l <"+cluster.Shared+"/gen) = 2",
			"--per-host", "--worker-args=headless", "sh", "-c", `echo $(hostname) {node_rank} {nnodes} {world_size} ${RANK-none} "$@"`, "sh")
		job.Wait().Want(0).WantStdout(":a 0 2 4 none\n", ":b 1 2 4 none headless\n").WantNo(":c 2", ":d 3")
		wantEqual(t, "the service's copies", c.Head.Sh(`sort "$1" | xargs`, cluster.Shared+"/gen"), "c 0 2 d 1 2")
		c.AssertClean(cluster.AllocationHolder)
	}
	t.Run("ssh", func(t *testing.T) {
		c := newClusterWith(t, cluster.Config{Hosts: hosts, GorunEverywhere: true})
		run(t, c, withEnv(c, nil, "-H", "a:2,b:2,c:2,d:2"))
	})
	t.Run("slurm", func(t *testing.T) {
		c := newSlurm(t, hosts...)
		run(t, c, withEnv(c, c.Allocate("-N4", "--ntasks-per-node=2")))
	})
}

func TestPerHostAndAServiceOnItsOwnGPUInAContainer(t *testing.T) {
	r := withApptainer(t)
	for _, h := range r.c.Workers {
		h.FakeNVIDIA(0, 0, 0)
	}
	job := r.start("-H", "a:3,b:3", "--service", `gen=sh -c 'echo $FROM_IMAGE $CUDA_VISIBLE_DEVICES; : >up; exec sleep 600'`,
		"--service-on", "gen=gpus:1", "--service-ready", "gen=test -e up",
		"--per-host", "sh", "-c", `echo $(hostname) $FROM_IMAGE {local_world_size} ${CUDA_VISIBLE_DEVICES-all}`)
	job.Wait().Want(0).WantStdout("[gen]<stdout>:yes 2\n", ":a yes 2 0,1\n", ":b yes 3 all\n")
	r.assertGone()
}

func TestAServiceTakesOneOfTheGPUsThatSlurmGranted(t *testing.T) {
	c := newSlurm(t, "a", "b")
	up := cluster.Shared + "/up"
	job := withEnv(c, c.Allocate("-N2", "--ntasks-per-node=1", "--gres=gpu:3"))(
		"--service", `gen=sh -c 'echo $CUDA_VISIBLE_DEVICES; : >"$0"; exec sleep 600' `+up, "--service-on", "gen=gpus:1", "--service-ready", "gen=test -e "+up,
		"sh", "-c", `echo $(hostname) $CUDA_VISIBLE_DEVICES`)
	job.Wait().Want(0).WantStdout("[gen]<stdout>:2\n", ":a 0,1\n", ":b 0,1,2\n")
	c.AssertClean(cluster.AllocationHolder)
}
