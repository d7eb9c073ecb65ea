package hostinfo

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"time"
)

// CountByTorch returns what a Python's PyTorch makes of --nproc-per-node KIND, or 0 if it has no
// answer. That takes as long as importing PyTorch, so it is for devices that gorun cannot count.
func CountByTorch(python string, env []string, kind string) int {
	return askCount(python, env, "from torch.distributed.run import determine_local_world_size as count; print(count(sys.argv[1]))", kind)
}

// OtherAccelerators returns how many devices a Python's PyTorch finds, on a host that has the
// files of some which are neither NVIDIA's nor AMD's: Gaudi, Ascend, Trainium, Cambricon or Intel's.
func OtherAccelerators(python string, env []string) int {
	for _, pattern := range []string{"accel/accel*", "davinci[0-9]*", "neuron[0-9]*", "cambricon_dev*", "dri/renderD*"} {
		if files, _ := fs.Glob(os.DirFS("/dev"), pattern); len(files) > 0 {
			return askCount(python, env, "import torch; print(torch.accelerator.device_count())")
		}
	}
	return 0
}

func askCount(python string, env []string, code string, args ...string) int {
	// Only -c puts the current directory on the path.
	const prelude = "import sys; sys.path = [entry for entry in sys.path if entry]; "
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, python, append([]string{"-c", prelude + code}, args...)...)
	cmd.Env, cmd.WaitDelay = env, time.Second
	out, _ := cmd.Output()
	count, _ := strconv.Atoi(lastLine(string(out)))
	return count
}
