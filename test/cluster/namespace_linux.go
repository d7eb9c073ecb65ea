package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// initScript is each host's first process. It reaps orphans, as wait does,
// until its standard input ends; the kernel then kills the whole namespace.
const initScript = `exec 3<&0; cat <&3 & wait $!`

// Do calls f inside the host: as root, with the host's files and network.
// Sockets and processes that f makes stay there, but goroutines that it starts
// run outside, and it must not fail the test itself.
func (h *Host) Do(f func() error) error {
	done := make(chan error)
	go func() {
		// The thread is never unlocked, so it ends with the goroutine.
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// Except the main thread: keep it busy while another does the work.
			defer runtime.UnlockOSThread()
			done <- h.Do(f)
		} else if err := h.enter(); err != nil {
			done <- fmt.Errorf("enter host %s: %w", h.Name, err)
		} else {
			done <- f()
		}
	}()
	return <-done
}

func (h *Host) enter() error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	unix.Umask(0o022)
	// The mount namespace goes last, because it changes /proc.
	kinds := []string{"pid", "net", "uts", "ipc", "mnt"}
	if h == h.c.fabric {
		// A thread that has joined a PID namespace cannot make the hosts' own.
		kinds = kinds[1:]
	}
	for _, kind := range kinds {
		fd, err := unix.Open(fmt.Sprintf("/proc/%d/ns/%s", h.init.Pid, kind), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		if err := errors.Join(unix.Setns(fd, 0), unix.Close(fd)); err != nil {
			return err
		}
	}
	return nil
}

// startInit makes the host's namespaces, as copies of the calling thread's.
func (h *Host) startInit() error {
	cmd := exec.Command("/bin/sh", "-c", initScript)
	cmd.Dir, cmd.Env, cmd.Stdin = "/", []string{"PATH=" + rootPath}, h.c.lifeline
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Setsid:     true,
		Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWNS,
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("make namespaces: %w", err)
	}
	h.init, h.ended = cmd.Process, make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(h.ended)
	}()
	return nil
}

// bootFabric mounts what all hosts share.
func (h *Host) bootFabric() error {
	source, err := sourceDir()
	if err != nil {
		return err
	}
	if err := h.startInit(); err != nil {
		return err
	}
	return h.Do(func() error {
		// If this failed, the mounts below would show on the machine itself.
		if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			return err
		}
		// The source may lie under a directory that is about to be covered.
		if err := os.Chdir(source); err != nil {
			return err
		}
		if err := mount("tmpfs", "/srv", "tmpfs", 0, "mode=755"); err != nil {
			return err
		}
		return errors.Join(
			os.Mkdir(hostsDir, 0o700),
			os.Mkdir(Shared, 0o755),
			os.Chmod(Shared, 0o777|os.ModeSticky),
			os.Mkdir(Source, 0o755),
			mount(".", Source, "", unix.MS_BIND, ""),
			mount("", Source, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""),
			mount("tmpfs", "/root", "tmpfs", 0, "mode=700"),
			mountHomes(),
			mount("", "/", "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""),
		)
	})
}

// boot starts the host and mounts what is its own.
func (h *Host) boot() error {
	if err := h.c.fabric.Do(h.startInit); err != nil {
		return err
	}
	own := func(name string) string { return filepath.Join(hostsDir, h.Name, name) }
	return h.Do(func() error {
		errs := []error{
			unix.Sethostname([]byte(h.Name)),
			os.MkdirAll(own("bin"), 0o755),
			os.MkdirAll(own("etc"), 0o755),
			os.MkdirAll(own("work"), 0o755),
			mount(own("bin"), filepath.Dir(GorunPath), "", unix.MS_BIND, ""),
			mount("overlay", "/etc", "overlay", 0, "lowerdir=/etc,upperdir="+own("etc")+",workdir="+own("work")),
			mount("sysfs", "/sys", "sysfs", 0, ""),
			mount("tmpfs", "/run", "tmpfs", 0, "mode=755"),
			mount("tmpfs", "/var/log", "tmpfs", 0, "mode=755"),
		}
		for _, dir := range tempDirs {
			errs = append(errs, mount("tmpfs", dir, "tmpfs", 0, "mode=1777"))
		}
		if h.c.config.PrivateHomes {
			errs = append(errs, mountHomes())
		}
		// /proc shows the PID namespace of the process that mounts it, and this
		// thread has only its children there.
		return errors.Join(append(errs, runTool("", "mount", "-n", "-t", "proc", "proc", "/proc"))...)
	})
}

func mountHomes() error {
	if err := mount("tmpfs", "/home", "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	var errs []error
	for _, name := range []string{User, OtherUser} {
		errs = append(errs, os.Mkdir("/home/"+name, 0o755), os.Chown("/home/"+name, uids[name], uids[name]))
	}
	return errors.Join(errs...)
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}
