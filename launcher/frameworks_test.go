package launcher

import (
	"strings"
	"testing"
)

func TestWhichFrameworksAreToldOfTheirPeers(t *testing.T) {
	s := fakeSite{t, t.TempDir()}
	s.compile("bin/python3.12", "int main(void) { return 0; }")
	s.write("withjax/jax/__init__.py", "")
	s.write("strategy.py", "import tensorflow as tf\ns = tf.distribute.MultiWorkerMirroredStrategy()")
	s.write("branch.py", "import tensorflow as tf\nif many:\n  tf.distribute.MultiWorkerMirroredStrategy()")
	s.write("garden.py", "from official.common import flags\nname = 'multi_worker_mirrored'")
	s.write("string.py", "name = 'multi_worker_mirrored'")
	s.write("main.py", "import strategy")
	s.write("comment.py", "import tensorflow # no MultiWorkerMirroredStrategy")
	s.write("flaxen.py", "from flax import nnx")
	s.write("torchy.py", "import torch")
	s.write("library.py", "import maxtext")
	s.write("run.sh", "#!/bin/sh\npython3.12 torchy.py\npython3.12 main.py")
	for _, c := range []struct{ command, env, want string }{
		{"python3.12 main.py", "", "TensorFlow"},
		{"./run.sh", "", "guess"},
		{"python3.12 branch.py", "", "guess"},
		{"python3.12 garden.py", "", "guess"},
		{"python3.12 string.py", "", ""},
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
		for what, got := range map[string]bool{"TensorFlow": plan.decided.spec.TFConfig, "guess": plan.decided.spec.TFGuessed, "JAX": plan.decided.spec.JAX, "warning": len(plan.Warnings) > 0} {
			if got != (what == c.want) {
				t.Errorf("%+v: %s is %v", c, what, got)
			}
		}
	}
}
