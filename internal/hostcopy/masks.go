package hostcopy

// masks tells a shuffling routine, for each lane that it writes and each that it reads, which byte goes where. One
// routine thereby serves elements of every size.
type masks [maxChannels][maxChannels][vector]byte

// shuffles holds the masks by the logarithm of the element's size, and then by channels.
var shuffles = func() (all [4]struct {
	reverse           masks
	interleave, split [maxChannels + 1]masks
}) {
	for log := range all {
		s, size := &all[log], 1<<log
		n := lane / size
		s.reverse.set(1, size, func(i int) int { return n - 1 - i })
		for c := 2; c <= maxChannels; c++ {
			s.interleave[c].set(c, size, func(i int) int { return i%c*n + i/c })
			s.split[c].set(c, size, func(i int) int { return i%n*c + i/n })
		}
	}
	return all
}()

// set makes element i of the lanes written come from element source(i) of the lanes read.
func (m *masks) set(lanes, size int, source func(i int) int) {
	const nothing = 0x80
	for to := range lanes * lane {
		from := source(to/size)*size + to%size
		for in := range lanes {
			pick := byte(nothing)
			if in == from/lane {
				pick = byte(from % lane)
			}
			mask := &m[to/lane][in]
			mask[to%lane], mask[lane+to%lane] = pick, pick
		}
	}
}

func (m *masks) start() *byte { return &m[0][0][0] }
