package mpidetect

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestConfigFiles(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"mpi/etc/openmpi-mca-params.conf":          "# pml = no\npml = site\nmtl=site\nbtl = site",
		"mpi/etc/openmpi-mca-params-override.conf": "btl = forced",
		"mpi/share/openmpi/amca-param-sets/set":    "pml = set",
		"moved/etc/openmpi-mca-params.conf":        "mtl = moved",
		".openmpi/mca-params.conf":                 "\ufeffpml\t=  user \r\n\r\n// osc = no\r\nbtl = user\r\nmca_base_env_list = A=1;B\r\n",
		".prte/mca-params.conf":                    "prte_if_exclude = lo",
		"tuned":                                    "--mca pml tuned -x C=2",
		"ucx.conf":                                 "[section]\nUCX_NET_DEVICES=mlx5_0:1",
		".mpiexec.hydra.conf":                      "-iface ib0 -genv D 3",
		"hydra":                                    "-bind-to core",
		".mpiexec.conf":                            "-genv I_MPI_PIN_DOMAIN=core",
	} {
		write(t, dir+"/"+name, text)
	}
	for _, test := range []struct {
		family               Family
		variable, args, want string
	}{
		{OpenMPI, "", "", "OMPI_MCA_pml=user OMPI_MCA_mtl=site OMPI_MCA_btl=forced OMPI_MCA_osc= PRTE_MCA_prte_if_exclude=lo A=1 HYDRA_IFACE="},
		{OpenMPI, "", "--tune tuned", "OMPI_MCA_pml=tuned C=2 OMPI_MCA_mtl=site"},
		{OpenMPI, "", "-am set", "OMPI_MCA_pml=set"},
		{OpenMPI, "OMPI_MCA_mca_base_param_files=tuned", "", "OMPI_MCA_pml=tuned OMPI_MCA_mtl="},
		{OpenMPI, "", "--mca mca_base_param_files none", "OMPI_MCA_pml="},
		{Spectrum, "OPAL_PREFIX=" + dir + "/moved", "", "OMPI_MCA_mtl=moved"},
		{MVAPICH, "", "", "HYDRA_IFACE=ib0 D=3 UCX_NET_DEVICES=mlx5_0:1 OMPI_MCA_pml="},
		{MPICH, "HYDRA_CONFIG_FILE=hydra", "", "HYDRA_BINDING=core HYDRA_IFACE="},
		{Intel, "", "", "I_MPI_PIN_DOMAIN=core D="},
	} {
		s := System{Dir: dir, Environ: []string{"HOME=" + dir, test.variable}}
		got := System{Environ: s.Configured(test.family, words(t, test.args), dir+"/mpi/bin/mpirun", "")}
		for entry := range strings.FieldsSeq(test.want) {
			if name, value, _ := strings.Cut(entry, "="); got.getenv(name) != value {
				t.Errorf("%+v: %s is %q", test, name, got.getenv(name))
			}
		}
	}
}

func TestReach(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/ompi/bin/mpirun", "#!/bin/sh\necho 'mpirun (Open MPI) 4.1.4'")
	write(t, dir+"/ompi/etc/openmpi-default-hostfile", "# none\n")
	write(t, dir+"/listed/bin/mpirun", "#!/bin/sh\necho 'mpirun (Open MPI) 4.1.4'")
	write(t, dir+"/listed/etc/openmpi-default-hostfile", "a slots=2\n")
	write(t, dir+"/hydra/bin/mpirun", "#!/bin/sh\necho 'HYDRA build details:'")
	params, listed := dir+"/home/.openmpi/mca-params.conf", dir+"/listed/etc/openmpi-default-hostfile"
	write(t, params, "orte_default_hostfile = mine\nplm_rsh_agent = ssh : rsh")
	for _, test := range []struct {
		mpi, variables string
		want           Reach
	}{
		{"ompi", "", Reach{}},
		{"listed", "", Reach{Hostfile: listed, HostfileSource: listed}},
		{"listed", "OMPI_MCA_orte_default_hostfile=none", Reach{}},
		{"ompi", "HOME=" + dir + "/home", Reach{Hostfile: "mine", HostfileSource: params}},
		{"hydra", "HOME=" + dir + "/home", Reach{}},
		{"none", "HYDRA_HOST_FILE=f 'OMPI_MCA_plm_rsh_args=-o ConnectionAttempts=10'",
			Reach{"f", "HYDRA_HOST_FILE", []string{"ssh", "-o", "ConnectionAttempts=10"}, "OMPI_MCA_plm_rsh_args"}},
		{"none", "'OMPI_MCA_plm_rsh_agent=absent : /bin/sh -e : /bin/false' OMPI_MCA_plm_rsh_args=-u",
			Reach{RemoteShell: []string{"/bin/sh", "-e", "-u"}, ShellSource: "OMPI_MCA_plm_rsh_agent"}},
		{"none", "OMPI_MCA_plm_rsh_agent=ssh:/bin/sh", Reach{}},
		{"none", "HYDRA_BOOTSTRAP=slurm HYDRA_LAUNCHER_EXTRA_ARGS=--external-launcher", Reach{}},
	} {
		s := System{Environ: append(words(t, test.variables), "PATH="+dir+"/"+test.mpi+"/bin")}
		got, err := s.Reach(t.Context(), "")
		if diff := cmp.Diff(test.want, got); err != nil || diff != "" {
			t.Errorf("%s with %s: %v\n%s", test.mpi, test.variables, err, diff)
		}
	}
}
