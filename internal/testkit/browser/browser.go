// Package browser uses Roost's pages in a headless Chromium as a person would: it clicks with the
// mouse and types with the keyboard. It is for tests and for the screenshot, and not part of roost.
//
// The browser resolves no names and accepts any certificate, so it is good only for loopback.
package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
)

const patience = 2 * time.Minute

// Browser is one tab.
type Browser struct {
	ctx  context.Context
	fail func(error)

	mu     sync.Mutex
	errors []string
}

// Start starts a program on a new profile, and returns what ends it. Whatever goes wrong later is
// passed to fail, which must not return.
func Start(program string, fail func(error)) (*Browser, func()) {
	options := append(slices.Clone(chromedp.DefaultExecAllocatorOptions[:]),
		chromedp.ExecPath(program), chromedp.DisableGPU, chromedp.IgnoreCertErrors, chromedp.StartTimeout(patience), chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("hide-scrollbars", true),
		// Without a GPU, animation and new renderers take most of the time.
		chromedp.Flag("force-prefers-reduced-motion", true), chromedp.Flag("disable-site-isolation-trials", true),
		chromedp.Flag("disable-features", "Translate,RenderDocument,BackForwardCache,SpareRendererForSitePerProcess,WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // it refuses to run as root otherwise
	}
	allocator, end := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(allocator)
	stop := func() { closeTab(); end() }
	if err := chromedp.Do(ctx); err != nil {
		stop()
		fail(fmt.Errorf("start %s: %w", program, err))
	}
	b, messages := &Browser{ctx: ctx, fail: fail}, chromedp.Console(ctx)
	go func() {
		for message, err := range messages {
			if err != nil {
				continue
			}
			if message.IsException() || message.Type == "error" || message.Type == "warning" {
				b.mu.Lock()
				b.errors = append(b.errors, message.Text+" "+message.URL)
				b.mu.Unlock()
			}
		}
	}()
	return b, stop
}

// ConsoleErrors returns the errors and warnings since it was last called.
func (b *Browser) ConsoleErrors() (found []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	found, b.errors = b.errors, nil
	return found
}

func run[T any](b *Browser, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func must[T any](b *Browser, action chromedp.Action[T]) T {
	result, err := run(b, action)
	if err != nil {
		b.fail(err)
	}
	return result
}

// Open goes to a URL, and returns once its page is painted.
func (b *Browser) Open(address string) {
	must(b, chromedp.Navigate(address))
	must(b, chromedp.Evaluate[chromedp.Void](`new Promise(painted => requestAnimationFrame(() => requestAnimationFrame(painted)))`, chromedp.EvalAwaitPromise))
}

// Resize sets the size of the window, and how many pixels a screenshot has for each of its own.
func (b *Browser) Resize(width, height int64, scale float64) {
	must(b, chromedp.EmulateViewport(width, height, chromedp.EmulateScale(scale)))
}

// Screenshot returns a PNG of the window.
func (b *Browser) Screenshot() []byte { return must(b, chromedp.CaptureScreenshot()) }

// Eval returns the value of a JavaScript expression, as text.
func (b *Browser) Eval(expression string) string {
	return must(b, chromedp.Evaluate[string]("String("+expression+")"))
}

// Await returns the value of a JavaScript expression once that is truthy, on this page or a later one.
func (b *Browser) Await(expression string) string {
	for deadline := time.Now().Add(patience); ; time.Sleep(25 * time.Millisecond) {
		value, err := run(b, chromedp.Evaluate[string](`String(document.readyState === "complete" && !window.leaving && (`+expression+`) || "")`))
		if err == nil && value != "" {
			return value
		}
		if time.Now().After(deadline) {
			b.fail(fmt.Errorf("gave up waiting for %s (%v) on %s", expression, err, b.Eval(`location + ", which says:\n" + (document.querySelector("main") ?? document.body).innerText`))) //nolint:errorlint // it may be nil
		}
	}
}

// quote returns text as a JavaScript string.
func quote(text string) string {
	quoted, _ := json.Marshal(text) // a string always encodes
	return string(quoted)
}

// See waits until a text is on the screen.
func (b *Browser) See(text string) { b.SeeIn("body", text) }

// SeeIn waits until an element that matches a CSS selector shows a text.
func (b *Browser) SeeIn(selector, text string) {
	b.Await(`[...document.querySelectorAll(` + quote(selector) + `)].some(e => e.innerText.includes(` + quote(text) + `))`)
}

// Click clicks the last link, button, menu or label with exactly this text.
func (b *Browser) Click(text string) {
	b.click(`[...document.querySelectorAll("a, button, summary, label")].findLast(e => e.checkVisibility() && e.innerText.trim() === ` + quote(text) + `)`)
}

// ClickOn clicks the first element that matches a CSS selector.
func (b *Browser) ClickOn(selector string) {
	b.click(`document.querySelector(` + quote(selector) + `)`)
}

// aim returns where to click an element. It also has the page note that the click came, and whether
// it leads away, so that what follows is not done to the page that is being left.
const aim = `(e => {
	if (!e) return;
	e.scrollIntoView({block: "center"});
	const box = e.getClientRects()[0], x = box.x + box.width / 2, y = box.y + box.height / 2;
	window.missed = true;
	window.onclick = ({target}) => { window.missed = !e.contains(target) && target !== e.control; window.leaving = Boolean(target.closest("a")) };
	window.onsubmit = () => { window.leaving = true };
	return e.contains(document.elementFromPoint(x, y)) && x + " " + y;
})`

// click tries again if it missed: Chromium drops input until a page is first painted.
func (b *Browser) click(element string) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		var x, y float64
		if _, err := fmt.Sscan(b.Await(aim+"("+element+")"), &x, &y); err != nil {
			b.fail(err)
		}
		must(b, chromedp.MouseClickXY(x, y))
		if b.Await("String(window.missed)") != "true" {
			return
		}
	}
	b.fail(fmt.Errorf("no click reached %s", element))
}

// Keys presses keys, wherever the focus is.
func (b *Browser) Keys(keys string) { must(b, chromedp.KeyEvent(keys)) }

// Fill types over the controls that pairs of a name and a text stand for. A select gets the value.
func (b *Browser) Fill(pairs ...string) {
	for pair := range slices.Chunk(pairs, 2) {
		control := `document.querySelector("[name='" + CSS.escape(` + quote(pair[0]) + `) + "']:not([type=hidden])")`
		if b.Await(control+"?.nodeName") == "SELECT" {
			b.Eval(`(e => (e.value = ` + quote(pair[1]) + `, e.dispatchEvent(new Event("input", {bubbles: true}))))(` + control + `)`)
			continue
		}
		b.Eval(`(e => (e.focus(), e.select()))(` + control + `)`)
		must(b, chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
			_, err := chromedp.Call(ctx, input.InsertText, input.InsertTextParams{Text: pair[1]})
			return err
		}))
	}
}
