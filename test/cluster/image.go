package cluster

import "path/filepath"

// Image is a directory that [Cluster.MakeImage] fills with a small Linux. It has bash, a
// few tools and a Python, and neither an sshd nor gorun. Its PATH is ImagePath.
const (
	Image     = "/srv/shared/image"
	ImagePath = "/opt/image/bin:/usr/bin:/bin"
	// PodmanImage is its name after [Runtimes.LoadImage].
	PodmanImage = "localhost/train:v1"
)

// imageScript copies this machine's programs with their libraries. Of Python's own
// modules it takes those that examples/train.py loads.
const imageScript = `
image=$1 path=$2 race=$3
mkdir -p "$image" && cd "$image"
mkdir -p usr/bin usr/lib usr/lib64 opt/image/bin opt/image/lib etc root tmp var/tmp proc sys dev .singularity.d/env
ln -s usr/bin usr/lib usr/lib64 . && chmod 1777 tmp var/tmp
tools=$(for name in sh bash env sleep setsid mkfifo ls hostname cat id wc; do echo /usr/bin/$name; done)
modules=$(cd /srv/src/examples && /usr/bin/python3 -B -c '
import signal, sys, train, encodings.idna
print(*{getattr(m, name, None) or "" for m in sys.modules.values() for name in ("__file__", "__cached__")})' | tr ' ' '\n' | grep ^/usr/lib)
libraries=$(ldd $tools /usr/bin/python3 $(echo "$modules" | grep '\.so$') | grep -o '[[:space:]]/[^ ]*' | sort -u)
cp -L $tools usr/bin
cp -L /usr/bin/python3 opt/image/bin
for file in $modules $libraries /usr/lib/*/libdl.so.2 /usr/lib/*/libpthread.so.0 /usr/lib/*/librt.so.1 /usr/lib/*/libresolv.so.2 /usr/lib/*/libutil.so.1; do
	[ ! -e "$file" ] || echo "$(realpath "${file%/*}")/${file##*/}"
done | sort -u | xargs cp -Lp --parents -t .
echo 'root:x:0:0::/root:/bin/bash' >etc/passwd
echo 'root:x:0:' >etc/group
echo 'PATH=/usr/bin:/bin' >etc/profile
echo "export PATH=$path FROM_IMAGE=yes GORACE='$race'" >.singularity.d/env/10-docker2singularity.sh
chown -R "$4" .
`

// MakeImage makes the [Image] from this machine's files.
func (c *Cluster) MakeImage() {
	c.t.Helper()
	Program(c.t, "python3")
	c.Head.Root(imageScript, Image, ImagePath, raceOptions, User+":")
}

// Runtimes sets up a host's container runtimes.
type Runtimes struct{ host *Host }

// Runtimes returns those of the host. It has none until they are set up.
func (h *Host) Runtimes() Runtimes { return Runtimes{h} }

// InstallApptainer puts conda-forge's Apptainer on the host's PATH.
func (r Runtimes) InstallApptainer() {
	r.host.c.t.Helper()
	r.host.Root(`ln -s "$1" "$2"`, Tool(r.host.c.t, "apptainer/bin/apptainer"), filepath.Dir(GorunPath))
}

// AllowPodman readies the host for Podman without root. Its store is in /var/tmp, since
// hosts cannot share one.
func (r Runtimes) AllowPodman() {
	r.host.c.t.Helper()
	Program(r.host.c.t, "podman")
	Program(r.host.c.t, "newuidmap")
	r.host.Root(`
		echo "$1:100000:65536" | tee /etc/subuid >/etc/subgid
		mount -t cgroup2 none /sys/fs/cgroup
		mount --make-rshared /
		printf '[storage]\ndriver = "vfs"\nrootless_storage_path = "/var/tmp/podman"\n' >/etc/containers/storage.conf
		printf '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\n' >/etc/containers/containers.conf`, User)
}

// AddDevices gives the host message queues, and a harmless device under the name of an
// InfiniBand card's. A runtime would refuse the plain files of [Host.Fake].
func (r Runtimes) AddDevices() {
	r.host.c.t.Helper()
	r.host.Root(`
		mkdir /run/devices && mount -t tmpfs tmpfs /run/devices && cd /run/devices
		mkdir dev work pts shm
		mount --bind /dev/pts pts && mount --bind /dev/shm shm
		mount -t overlay -o lowerdir=/dev,upperdir=dev,workdir=work overlay /dev
		mount --bind pts /dev/pts && mount --bind shm /dev/shm
		mkdir -p /dev/mqueue /dev/infiniband && mount -t mqueue none /dev/mqueue
		mknod -m 666 /dev/infiniband/uverbs0 c 1 3`)
}

// LoadImage gives the host's Podman the [PodmanImage].
func (r Runtimes) LoadImage() {
	r.host.c.t.Helper()
	r.host.Sh(`tar -C "$1" -c . | podman import --quiet --change "ENV PATH=$2" --change "ENV FROM_IMAGE=yes" --change "ENV GORACE=$3" \
		--change 'ENTRYPOINT ["/missing"]' --change "USER 1234" - "$4"`, Image, ImagePath, raceOptions, PodmanImage)
}
