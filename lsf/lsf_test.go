package lsf

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun/gorun/hostfile"
)

const (
	// The job's script is free text, and can look like anything.
	allocationText = "---\ncompute_nodes:\n - d29n15\n - d29n14\nsmt_mode:   2\nisolated_cores:   1\n" +
		"job_name:   a: [b\nuser_script:   #!/bin/sh\ncompute_nodes:\n - other\nsmt_mode: 4\n...\n"
	nodesText = "---\nRecord_1:\n  node_name: d29n14\n  discovered_cores: 44\n  discovered_gpus: 6\n  discovered_sockets: 2\n" +
		"Record_2:\n  node_name: d29n15\n  discovered_cores: 44\n  discovered_gpus: 6\n  discovered_sockets: 2\n...\n"
)

func csm(allocation, nodes string) Query {
	return func(_ context.Context, program string, _ ...string) (string, error) {
		if program == "csm_allocation_query" {
			return allocation, nil
		}
		return nodes, nil
	}
}

func noCSM(context.Context, string, ...string) (string, error) { return "", errors.New("not found") }

func environ(text string) []string { return strings.Split("LSB_JOBID=1;"+text, ";") }

func TestHosts(t *testing.T) {
	for env, want := range map[string]string{
		"LSB_HOSTS=a b b":                                                           "a:1,b:2",
		"LSB_MCPU_HOSTS=a 1 b 3 a 2 ;LSB_HOSTS=a":                                   "a:3,b:3",
		"LSB_DJOB_HOSTFILE=/gone;LSB_MCPU_HOSTS=a 2":                                "a:2",
		"CSM_ALLOCATION_ID=5;LSB_MCPU_HOSTS=batch2 1 a 42 b 42":                     "a:42,b:42",
		"CSM_ALLOCATION_ID=5;LSB_MCPU_HOSTS=a 1 a 40 b 40;CUDA_VISIBLE_DEVICES=0,1": "a:2,b:2",

		"":                                     "none of LSB_DJOB_HOSTFILE",
		"LSB_MCPU_HOSTS=a 1 b":                 "not pairs",
		"LSB_MCPU_HOSTS=a many":                "LSB_MCPU_HOSTS: ",
		"LSB_DJOB_HOSTFILE=/gone":              "/gone",
		"CSM_ALLOCATION_ID=5;LSB_HOSTS=batch2": "no host but the launch node",
		"CSM_ALLOCATION_ID=-x;LSB_HOSTS=a b":   "not a number",
	} {
		a, err := Read(t.Context(), environ(env), noCSM)
		if err != nil && !strings.Contains(err.Error(), want) || err == nil && hostfile.Format(a.Hosts()) != want {
			t.Errorf("%s: got %+v, %v; want %s", env, a, err, want)
		}
	}
}

func TestJsrun(t *testing.T) {
	a, err := Read(t.Context(), environ("CSM_ALLOCATION_ID=5"), csm(allocationText, nodesText))
	if err != nil || len(a.Warnings) > 0 {
		t.Fatal(a, err)
	}
	for list, want := range map[string]string{
		hostfile.Format(a.Hosts()): "-n 2 -r 1 -a 6 -c ALL_CPUS -g ALL_GPUS -d packed -b packed:7 task",
		"d29n15:50":                "-n 1 -r 1 -a 50 -c ALL_CPUS -g ALL_GPUS -d packed -b rs task",
		"d29n15:2,d29n14:1": "--erf_input /layout.erf task" + "cpu_index_using: logical\n" +
			"rank: 0,1 : { hostname: d29n15; cpu: {0-41},{42-83} ; gpu: * ; mem: * }\n" +
			"rank: 2 : { hostname: d29n14; cpu: {0-83} ; gpu: * ; mem: * }\n",
	} {
		hosts, _ := hostfile.ParseList(list)
		c, err := a.Jsrun(Step{Hosts: hosts, Task: []string{"task"}})
		if got := strings.Join(c.Args, " ") + c.Files["/layout.erf"]; err != nil || got != want {
			t.Errorf("%s: got %q, %v", list, got, err)
		}
	}
	if _, err := a.Jsrun(Step{Hosts: []hostfile.Host{{Name: "batch2", Slots: 1}}}); err == nil {
		t.Error("the launch node got a rank")
	}
}

func FuzzRead(f *testing.F) {
	f.Add("CSM_ALLOCATION_ID=5;LSB_MCPU_HOSTS=batch2 1 a 42", allocationText, nodesText)
	f.Fuzz(func(t *testing.T, env, allocation, nodes string) {
		if strings.Contains(env, "FILE=") {
			t.Skip("it would read any file")
		}
		a, err := Read(t.Context(), environ(env), csm(allocation, nodes))
		if err == nil && a != nil && len(a.Nodes) == 0 {
			t.Fatal("a job of no nodes")
		}
	})
}

func TestAffinityFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "affinity")
	for text, want := range map[string]string{
		"":                                 "[] []",
		"a 0,2 0 1\r\nB.x 4\r\n\na 1\nc 7": "[[[0 2] [1]] [[4]]] []",
		"a 0\nb -1\n":                      `"-1" is not a list of CPUs`,
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		a, err := Read(t.Context(), environ("LSB_HOSTS=a a b;LSB_AFFINITY_HOSTFILE="+path), noCSM)
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(a.SlotCPUs(), a.Warnings); !strings.Contains(got, want) {
			t.Errorf("%q gave %s, want %s", text, got, want)
		}
	}
}
