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

// hidesWrites reports whether a path is on a file system in memory, where writing through
// mmap moves none of a file's times.
func hidesWrites(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && (uint32(stat.Type) == unix.TMPFS_MAGIC || uint32(stat.Type) == unix.RAMFS_MAGIC)
}
