package heap

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestABurstIsGivenBackOnceItIsOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		go Trim(t.Context())
		synctest.Wait()
		before := read().held
		runtime.KeepAlive(make([]byte, 256<<20+before))
		time.Sleep(2*lookEvery + time.Second)
		require.Less(t, read().held, before+64<<20)
	})
}
