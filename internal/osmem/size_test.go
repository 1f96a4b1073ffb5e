package osmem

import (
	"runtime"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func TestRAMIsTheTightestOfTheMachineAndTheCgroups(t *testing.T) {
	const (
		gib     = 1 << 30
		mountV2 = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
	)
	machine := Size{64 * gib, 32 * gib, "the machine"}
	for name, c := range map[string]struct {
		files map[string]string
		want  Size
	}{
		"no cgroup": {nil, machine},
		"no limit": {map[string]string{
			"proc/self/cgroup": "0::/a\n", "proc/self/mountinfo": mountV2, "sys/fs/cgroup/a/memory.max": "max\n",
		}, machine},
		"container, with cache that can go": {map[string]string{
			"proc/self/cgroup": "0::/\n", "proc/self/mountinfo": mountV2,
			"sys/fs/cgroup/memory.max": "4294967296\n", "sys/fs/cgroup/memory.current": "3221225472\n",
			"sys/fs/cgroup/memory.stat": "anon 1073741824\nactive_file 1073741824\ninactive_file 1073741824\n",
		}, Size{4 * gib, 3 * gib, "cgroup /sys/fs/cgroup"}},
		"a full parent": {map[string]string{
			"proc/self/cgroup": "0::/pod/box\n", "proc/self/mountinfo": mountV2,
			"sys/fs/cgroup/pod/box/memory.max": "2147483648\n", "sys/fs/cgroup/pod/box/memory.current": "0\n",
			"sys/fs/cgroup/pod/memory.max": "8589934592\n", "sys/fs/cgroup/pod/memory.current": "7516192768\n",
		}, Size{2 * gib, gib, "cgroup /sys/fs/cgroup/pod"}},
		"version 1, mounted from below its root": {map[string]string{
			"proc/self/cgroup":                        "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/\n",
			"proc/self/mountinfo":                     `40 36 0:36 /docker/abc /my\040cgroups/memory ro - cgroup cgroup rw,memory` + "\n",
			"my cgroups/memory/memory.limit_in_bytes": "2147483648\n", "my cgroups/memory/memory.usage_in_bytes": "2147483648\n",
			"my cgroups/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 1073741824\n",
		}, Size{2 * gib, gib, "cgroup /my cgroups/memory"}},
		"version 1, with no limit": {map[string]string{
			"proc/self/cgroup": "4:memory:/\n", "proc/self/mountinfo": "40 36 0:36 / /m ro - cgroup cgroup rw,memory\n",
			"m/memory.limit_in_bytes": "9223372036854771712\n",
		}, machine},
		"another's cgroup is mounted": {map[string]string{
			"proc/self/cgroup": "0::/../sibling\n", "proc/self/mountinfo": mountV2, "sys/fs/cgroup/memory.max": "1\n",
		}, machine},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal:  67108864 kB\nMemFree: 1 kB\nMemAvailable:  33554432 kB\n")}}
		for file, text := range c.files {
			root[file] = &fstest.MapFile{Data: []byte(text)}
		}
		got, ok := readRAM(root)
		require.True(t, ok, name)
		require.Equal(t, c.want, got, name)
	}
	_, ok := readRAM(fstest.MapFS{})
	require.False(t, ok)

	here, ok := RAM()
	require.Equal(t, runtime.GOOS == "linux", ok)
	require.LessOrEqual(t, here.Available, here.Total)
}
