//go:build !linux

package osmem

// Transparent huge pages, bulk faulting and NUMA policy are used on Linux only.

func sysMapAligned(size int) ([]byte, error) { return sysMap(size) }

func sysAdviseHuge([]byte) {}

func sysAdviseSmall([]byte) {}

func sysDropPages([]byte) bool { return false }

func sysNotResident([]byte) int { return 0 }

func sysPopulate([]byte) bool { return false }

func sysPreferNode([]byte, int) {}

func sysHugePages() string { return "" }
