package hostinfo

import (
	"strings"
	"testing"
	"testing/fstest"
)

func TestGPUs(t *testing.T) {
	nvidia := fstest.MapFS{"dev/nvidia2": {}, "dev/nvidia3": {}, "dev/nvidia10": {}, "dev/nvidiactl": {}, "dev/nvidia-uvm": {}}
	spareFiles := fstest.MapFS{"dev/nvidia0": {}, "dev/nvidia1": {}, "proc/driver/nvidia/gpus/0000:3b:00.0/information": {}}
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
		if got := strings.Join(gpus(c.root, []string{"PATH=/nowhere", c.env}), ","); got != c.want {
			t.Errorf("%d files, %s: got %q, want %q", len(c.root), c.env, got, c.want)
		}
	}
}
