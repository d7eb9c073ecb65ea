package lineage

import "golang.org/x/sys/unix"

func readSpace() string {
	boot, _ := unix.Sysctl("kern.bootsessionuuid")
	return boot
}

func readStatus(pid int) (status, error) {
	const zombie = 5 // SZOMB, which package unix lacks
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return status{}, err
	}
	session, _ := unix.Getsid(pid) // A zombie has none.
	return status{
		start: uint64(info.Proc.P_starttime.Nano()), parent: int(info.Eproc.Ppid), session: session, zombie: info.Proc.P_stat == zombie,
		interactive: info.Eproc.Tdev != -1 && info.Proc.P_sigignore&(1<<(unix.SIGTSTP-1)) != 0,
	}, nil
}
