package tasks

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestABurstIsGivenBackOnceItIsOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		go TrimHeap(t.Context())
		synctest.Wait()
		before := readHeap().held
		runtime.KeepAlive(make([]byte, 256<<20+before))
		time.Sleep(2*trimInterval + time.Second)
		require.Less(t, readHeap().held, before+64<<20)
	})
}
