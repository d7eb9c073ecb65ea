package environ

import (
	"path"
	"slices"
	"strings"
)

// These describe the launcher's own host or login. Ranks get their own host's.
const hostPatterns = `
	HOSTNAME HOST HOSTTYPE MACHTYPE OSTYPE PWD OLDPWD SHLVL _ BASH_FUNC_* MAIL
	SSH_* DISPLAY WAYLAND_DISPLAY XAUTHORITY XDG_RUNTIME_DIR XDG_SESSION_* XDG_SEAT XDG_VTNR
	DBUS_SESSION_BUS_ADDRESS KRB5CCNAME TMUX TMUX_PANE STY
	*_VISIBLE_DEVICES* GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK
	SLURMD_* SLURM_TOPOLOGY_* SLURM_*_ON_NODE SLURM_JOB_GPUS SLINGSHOT_*`

// These describe a task of whatever started gorun. No rank may inherit them,
// even on the launcher's host, or it would take itself for that task.
const taskPatterns = `
	RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK GROUP_WORLD_SIZE NODE_RANK
	ROLE_NAME ROLE_RANK ROLE_WORLD_SIZE MASTER_ADDR TORCHELASTIC_USE_AGENT_STORE TORCHELASTIC_ERROR_FILE
	HOROVOD_RANK HOROVOD_SIZE HOROVOD_LOCAL_RANK HOROVOD_LOCAL_SIZE HOROVOD_CROSS_RANK HOROVOD_CROSS_SIZE
	HOROVOD_HOSTNAME HOROVOD_ELASTIC HOROVOD_GLOO_RENDEZVOUS_* _HOROVOD_SECRET_KEY
	GORUN_JOB GORUN_JOB_ID GORUN_AGENT_ID GORUN_REMOTE_SHELL
	PMI_FD PMI_PORT PMI_ID PMI_RANK PMI_SIZE PMI_JOBID PMI_SPAWNED MPI_LOCALRANKID MPI_LOCALNRANKS
	PMIX_NAMESPACE PMIX_RANK PMIX_ID PMIX_SERVER_* PMIX_HOSTNAME PMIX_DSTORE_*
	OMPI_COMM_WORLD_* MV2_COMM_WORLD_* JSM_NAMESPACE_* PALS_RANKID PALS_LOCAL_RANKID LSF_PM_TASKID
	SLURM_PROCID SLURM_LOCALID SLURM_NODEID SLURM_GTIDS SLURM_TASK_PID
	SLURM_STEPID SLURM_STEP_* SLURM_SRUN_COMM_* SLURM_PTY_* SLURM_LAUNCH_NODE_IPADDR SLURM_CPU_BIND_*`

// These lead to software that is installed on a host, and so would lead a container's
// programs astray.
const softwarePatterns = `
	PATH LD_LIBRARY_PATH LD_PRELOAD LD_AUDIT LIBRARY_PATH CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH
	PKG_CONFIG_PATH CMAKE_PREFIX_PATH MANPATH CC CXX FC SHELL ENV BASH_ENV BASH_FUNC_* XDG_RUNTIME_DIR
	PYTHONPATH PYTHONHOME PYTHONUSERBASE PYTHONSTARTUP VIRTUAL_ENV* PYENV_* CONDA_* _CONDA_* _CE_* MAMBA_*
	MODULEPATH* MODULESHOME MODULES_* __MODULES_* LOADEDMODULES _LMFILES_ LMOD_* __LMOD_* _ModuleTable*
	CUDA_HOME CUDA_PATH CUDA_ROOT ROCM_PATH SSL_CERT_FILE SSL_CERT_DIR
	MPI_HOME MPI_ROOT OPAL_PREFIX OPAL_LIBDIR I_MPI_ROOT I_MPI_PMI_LIBRARY FI_PROVIDER_PATH`

func matches(patterns, name string) bool {
	return slices.ContainsFunc(strings.Fields(patterns), func(pattern string) bool {
		if !strings.Contains(pattern, "*") {
			return pattern == name
		}
		match, _ := path.Match(pattern, name) // the patterns are ours
		return match
	})
}

// OfHost reports whether a variable describes a host or a login.
func OfHost(name string) bool { return matches(hostPatterns, name) }

// OfTask reports whether a variable describes one task of a parallel job.
func OfTask(name string) bool { return matches(taskPatterns, name) }

// OfSoftware reports whether a variable says where a host's programs and libraries are.
func OfSoftware(name string) bool { return matches(softwarePatterns, name) }
