package hostinfo

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"
)

func TestGPUs(t *testing.T) {
	nvidia := fstest.MapFS{"dev/nvidia2": {}, "dev/nvidia3": {}, "dev/nvidia10": {}, "dev/nvidiactl": {}, "dev/nvidia-uvm": {}}
	spareFiles := fstest.MapFS{"dev/nvidia0": {}, "dev/nvidia1": {}, "proc/driver/nvidia/gpus/0000:3b:00.0/information": {}}
	excluded := fstest.MapFS{"dev/nvidia0": {}, "dev/nvidia1": {},
		"proc/driver/nvidia/gpus/0000:3b:00.0/information": {Data: []byte("Device Minor: \t 0\nGPU Excluded:\t Yes\n")},
		"proc/driver/nvidia/gpus/0000:3c:00.0/information": {Data: []byte("Device Minor: \t 1\nGPU Excluded:\t No\n")}}
	const kfd = "sys/class/kfd/kfd/topology/nodes/"
	amd := fstest.MapFS{
		kfd + "0/properties": {Data: []byte("simd_count 0\ndrm_render_minor 0\n")},
		kfd + "1/properties": {Data: []byte("simd_count 440\ndrm_render_minor 128\n")},
		kfd + "2/properties": {Data: []byte("simd_count 440\ndrm_render_minor 129\n")},
		kfd + "3/properties": {Data: []byte("simd_count 440\ndrm_render_minor 130\n")},
		"dev/dri/renderD128": {}, "dev/dri/renderD130": {},
	}
	smi := tree(t, map[string]string{"nvidia-smi*": "#!/bin/sh\n" +
		"echo 'GPU 0: NVIDIA A100 (UUID: GPU-a)'; echo '  MIG 1g.5gb Device 0: (UUID: MIG-b)'; echo 'GPU 1: NVIDIA A100 (UUID: GPU-c)'"})
	broken := tree(t, map[string]string{"nvidia-smi*": "#!/bin/sh\necho 'Failed to initialize NVML: Driver/library version mismatch'; exit 18"})
	for _, c := range []struct {
		root      fstest.MapFS
		env, want string
	}{
		{nil, "", ""},
		{excluded, "", "0"},
		{nil, "CUDA_VISIBLE_DEVICES=3, 1", "3,1"},
		{nil, "CUDA_VISIBLE_DEVICES=GPU-a,MIG-b,", "GPU-a,MIG-b"},
		{nil, "PATH=" + smi, "0,1"},
		{nil, "PATH=" + broken, ""},
		{nvidia, "PATH=" + smi, "0,1,2"},
		{nvidia, "CUDA_VISIBLE_DEVICES=", ""},
		{nvidia, "CUDA_VISIBLE_DEVICES=NoDevFiles", ""},
		{nvidia, "CUDA_VISIBLE_DEVICES=0,-1,1", "0"},
		{nvidia, "CUDA_VISIBLE_DEVICES=1,2,3", "1,2"},
		{spareFiles, "", "0"},
		{amd, "", "0,1"},
		{amd, "ROCR_VISIBLE_DEVICES=1", "0"},
		{amd, "ROCR_VISIBLE_DEVICES=", ""},
		{amd, "HIP_VISIBLE_DEVICES=1", "1"},
	} {
		if got := strings.Join(readDevices(c.root).all([]string{"PATH=/nowhere", c.env}), ","); got != c.want {
			t.Errorf("%d files, %s: got %q, want %q", len(c.root), c.env, got, c.want)
		}
	}
}

func TestGPUsAreFoundOnTheirNodes(t *testing.T) {
	text := func(s ...any) *fstest.MapFile { return &fstest.MapFile{Data: fmt.Append(nil, s...)} }
	// The device files are not in the bus's order, and this container lacks one.
	nvidia := fstest.MapFS{"dev/nvidia0": {}, "dev/nvidia2": {}}
	amd := fstest.MapFS{}
	for i, minor := range []int{2, 1, 0} {
		bus := fmt.Sprintf("000%d:00:00.0", i+1)
		nvidia["proc/driver/nvidia/gpus/"+bus+"/information"] = text("GPU UUID: \t GPU-", i, "abc\nDevice Minor: \t ", minor, "\n")
		nvidia["sys/bus/pci/devices/"+bus+"/numa_node"] = text(i + 4)
		amd[fmt.Sprintf("sys/class/kfd/kfd/topology/nodes/%d/properties", i+9)] = text("drm_render_minor ", 128+minor)
		amd[fmt.Sprint("dev/dri/renderD", 128+minor)] = text()
		amd[fmt.Sprintf("sys/class/drm/renderD%d/device/numa_node", 128+minor)] = text(i + 4)
	}
	for _, c := range []struct {
		root    fstest.MapFS
		env, id string
		want    int
	}{
		{nvidia, "", "0", 4}, {nvidia, "", "1", 6}, {nvidia, "", "2", -1}, {nvidia, "", "GPU-2a", 6}, {nvidia, "", "MIG-2a", -1},
		{nvidia, "ROCR_VISIBLE_DEVICES=1", "0", 4},
		{amd, "", "0", 4}, {amd, "", "2", 6}, {amd, "ROCR_VISIBLE_DEVICES=2,1", "0", 6},
	} {
		if got := readDevices(c.root).Node([]string{c.env}, c.id); got != c.want {
			t.Errorf("GPU %s of %d files, %s: node %d, want %d", c.id, len(c.root), c.env, got, c.want)
		}
	}
	if d := readDevices(nvidia); !d.Same(nil, "1", "GPU-2") || d.Same(nil, "0", "GPU-2") || d.Same(nil, "7", "8") {
		t.Error("numbers and UUIDs are matched wrongly")
	}
}
