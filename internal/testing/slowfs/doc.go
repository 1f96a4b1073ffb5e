// Package slowfs shows a folder through a read-only FUSE mount whose reads are slow and counted, as a stand-in for a
// network volume. The mount bypasses the page cache, so it also refuses shared mappings. It needs Linux and the right to mount.
package slowfs
