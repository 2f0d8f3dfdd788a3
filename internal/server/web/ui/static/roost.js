// Pages work as plain links and forms. This adds what HTML cannot do alone.

const openMenus = () => document.querySelectorAll(".menu[open]");

document.addEventListener("click", async ({ target }) => {
  for (const menu of openMenus()) {
    if (!menu.contains(target) || target.matches("a")) menu.open = false;
  }
  if (target.matches("[data-copy]")) {
    await navigator.clipboard.writeText(target.previousElementSibling.textContent);
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy"), 1500);
  } else if (target.matches("[data-theme-switch]")) {
    const root = document.documentElement.dataset;
    root.theme = { auto: "light", light: "dark", dark: "auto" }[root.theme];
    document.cookie = `theme=${root.theme}; path=/; max-age=31536000; samesite=lax; secure`;
    target.textContent = `Theme: ${root.theme}`;
  } else if (target.matches("[data-back]")) {
    history.back();
  } else if (target.matches("[data-dismiss]")) {
    target.parentElement.remove();
  } else if (target.matches("[data-all]")) {
    for (const box of target.form.querySelectorAll("[name=id]")) box.checked = target.checked;
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    for (const menu of openMenus()) {
      menu.open = false;
      menu.firstElementChild.focus();
    }
  } else if (event.key === "/" && !event.target.matches("input:not([type=checkbox]), textarea, select")) {
    const search = document.querySelector("[type=search]");
    if (search) event.preventDefault();
    search?.focus();
  }
});

document.addEventListener("input", ({ target }) => {
  const name = target.dataset.mustBe;
  if (name) target.setCustomValidity(target.value.trim() === name ? "" : `Type ${name}`);
});

// A post shows that it is working, and is sent once however often its button is pressed.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post" || "download" in form.dataset) return;
  if (form.querySelector("button[aria-busy]")) event.preventDefault();
  else event.submitter?.setAttribute("aria-busy", "true");
});
addEventListener("pageshow", () => {
  for (const button of document.querySelectorAll("button[aria-busy]")) button.removeAttribute("aria-busy");
});

// The Back button must not bring a secret out of the browser's memory.
addEventListener("pagehide", () => document.querySelector("[data-once] .copyable")?.remove());

// A message of one line goes by itself. More lines are warnings, which stay.
const flash = document.querySelector("#flash .lines");
if (flash && !flash.textContent.includes("\n")) setTimeout(() => flash.parentElement.remove(), 8000);
