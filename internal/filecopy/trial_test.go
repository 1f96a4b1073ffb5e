package filecopy

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTrialSettlesOnTheFasterWay(t *testing.T) {
	for _, preadWins := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var file trial
			for k := range 2 * trialWindows {
				require.NoError(t, file.run(1<<20, func(pread bool) error {
					require.True(t, k < trialWindows || pread == preadWins)
					switch {
					case pread != preadWins:
						time.Sleep(200 * time.Microsecond)
					case k < 4: // the winner is interrupted at first
						time.Sleep(time.Second)
					default:
						time.Sleep(100 * time.Microsecond)
					}
					return nil
				}))
			}
		})
	}
}
