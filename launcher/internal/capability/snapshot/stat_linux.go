package snapshot

import "golang.org/x/sys/unix"

// statAt describes a name in a directory, following no link. Where the kernel can (from
// 4.11), it asks a file server afresh: a rank on another host may just have written.
func statAt(dir int, name string) (status, error) {
	var x unix.Statx_t
	const wanted = unix.STATX_TYPE | unix.STATX_MODE | unix.STATX_SIZE | unix.STATX_MTIME | unix.STATX_CTIME
	if unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_FORCE_SYNC, wanted, &x) != nil {
		return cachedStatAt(dir, name)
	}
	return status{uint32(x.Mode), int64(x.Size), x.Mtime.Sec*1e9 + int64(x.Mtime.Nsec), x.Ctime.Sec*1e9 + int64(x.Ctime.Nsec)}, nil
}

// keepsTimes reports whether a path is on a local file system, which dates each change
// to a directory by this machine's clock. A shared one may go by another host's.
func keepsTimes(path string) bool {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return false
	}
	switch uint32(stat.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC:
		return true
	}
	return false
}
