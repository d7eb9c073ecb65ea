package launcher

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/gorun/gorun/hostfile"
)

func TestWhichFrameworksAreToldOfTheirPeers(t *testing.T) {
	s := fakeSite{t, t.TempDir()}
	s.compile("bin/python3.12", "int main(void) { return 0; }")
	s.write("withjax/jax/__init__.py", "")
	s.write("strategy.py", "import tensorflow as tf\ns = tf.distribute.MultiWorkerMirroredStrategy()")
	s.write("main.py", "import strategy")
	s.write("comment.py", "import tensorflow # no MultiWorkerMirroredStrategy")
	s.write("flaxen.py", "from flax import nnx")
	s.write("torchy.py", "import torch")
	s.write("library.py", "import maxtext")
	s.write("run.sh", "#!/bin/sh\npython3.12 torchy.py\npython3.12 main.py")
	for _, c := range []struct{ command, env, want string }{
		{"python3.12 main.py", "", "TensorFlow"},
		{"./run.sh", "", "TensorFlow"},
		{"/only/on/workers/python main.py", "", "TensorFlow"},
		{"python3.12 main.py", "TF_CONFIG={}", "warning"},
		{"python3.12 comment.py", "", ""},
		{"python3.12 flaxen.py", "", "JAX"},
		{"python3.12 library.py", "PYTHONPATH=withjax", "JAX"},
		{"python3.12 torchy.py", "PYTHONPATH=withjax", ""},
	} {
		plan, err := NewPlan(t.Context(), Options{Command: strings.Fields(c.command), Dir: s.dir, NumProc: 2,
			Environ: append(strings.Fields(c.env), "PATH="+s.dir+"/bin")})
		if err != nil {
			t.Fatal(err)
		}
		for what, got := range map[string]bool{"TensorFlow": plan.spec.TFConfig, "JAX": plan.spec.JAX, "warning": len(plan.Warnings) > 0} {
			if got != (what == c.want) {
				t.Errorf("%+v: %s is %v", c, what, got)
			}
		}
	}
}

func TestANestedLauncherIsRefusedWithTheRightCommand(t *testing.T) {
	two := []hostfile.Host{{Name: "a", Slots: 1}, {Name: "b", Slots: 1}}
	for _, c := range []struct {
		options       Options
		command, want string
	}{
		{Options{Hosts: two}, "torchrun --nproc-per-node 2 t.py", "gorun -H a:2,b:2 python t.py"},
		{Options{Hosts: two}, "deepspeed t.py", "gorun -H a:1,b:1 --slots-per-host gpu python t.py"},
		{Options{NumProc: 2}, "mpirun -np 4 ./a", "gorun --slots-per-host 4 ./a"},
		{Options{NumProc: 2}, "accelerate launch t.py", "gorun -np 2 python t.py"},
		{Options{NumProc: 1}, "torchrun --nproc-per-node 2 t.py", ""},
	} {
		c.options.Command, c.options.Backend = strings.Fields(c.command), Builtin
		_, err := NewPlan(t.Context(), c.options)
		if c.want == "" && err != nil || c.want != "" && !strings.Contains(fmt.Sprint(err), "\n    "+c.want+"\n") || errors.Is(err, ErrLaunch) {
			t.Errorf("%s: got %v, want %q", c.command, err, c.want)
		}
	}
}
