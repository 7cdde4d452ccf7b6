// Keys, and forms that write through the API. Nothing here ever builds markup from text.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

// `link` is [text, address]. A failure stays until the next message.
function tell(text, { failed = false, link } = {}) {
  const toast = document.getElementById("toast");
  toast.textContent = text;
  toast.className = failed ? "failed" : "";
  if (link) toast.append(" ", element("a", { textContent: link[0], href: link[1] }));
  clearTimeout(tell.timer);
  if (!failed) tell.timer = setTimeout(() => toast.replaceChildren(), 6000);
}

// What someone types stays in this tab until it is saved, through leaving the page or signing in again.
const drafts = () => all("[data-api] :is(input:not([type]), textarea)");
const draftKey = (field) => `draft ${location.pathname} ${field.form.dataset.api.split("?")[0]} ${field.name}`;

// Throws an error whose message is for people, and whose cause, if any, is a link to the remedy.
async function write(method, address, body) {
  const response = await fetch(address, { method, body: JSON.stringify(body), redirect: "manual" }).catch(() => {
    throw new Error("Toolwatch did not answer, so this may not be saved. Check your connection, and try again.");
  });
  const answer = await response.json().catch(() => undefined);
  if (response.ok && answer) return answer;
  const reload = location.pathname + location.search;
  // A proxy that signs people in refuses with a redirect, or with a page of its own.
  if (response.status === 401 || response.type === "opaqueredirect" || (response.status === 403 && !answer?.error)) {
    throw new Error("Not saved: you are signed out.", { cause: ["Sign in", reload] });
  }
  const why = answer?.error?.replaceAll("`", "") ?? `The server answered with error ${response.status}. Try again.`;
  throw new Error(`Not saved. ${why}`, { cause: response.status === 409 ? ["Reload", reload] : undefined });
}

// A field named "a.b" becomes {"a": {"b": value}}. A button's data-* attributes override its form's.
async function send(form, button, overrides) {
  const options = { ...form.dataset, ...button?.dataset, ...overrides };
  if (form.ariaBusy === "true" || (options.confirm && !confirm(options.confirm))) return;
  const body = JSON.parse(options.fixed ?? "{}");
  for (const [name, value] of new FormData(form, button)) {
    const [outer, inner] = name.split(/\.(.*)/s);
    if (value !== "") body[outer] = inner ? { ...body[outer], [inner]: value } : value;
  }
  form.ariaBusy = "true";
  try {
    await write(options.method ?? "POST", options.api, body);
  } catch (error) {
    form.ariaBusy = "false";
    return tell(error.message, { failed: true, link: error.cause });
  }
  for (const field of drafts()) if (field.form === form) sessionStorage.removeItem(draftKey(field));
  const link = options.then && "back" in options ? ["Go back", location.href] : undefined;
  if (options.done) sessionStorage.setItem("done", JSON.stringify([options.done, { link }]));
  options.then ? location.assign(options.then) : location.reload();
}

function move(by) {
  const rows = all("[data-row]").filter((row) => row.checkVisibility());
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  rows[Math.max(0, Math.min(rows.length - 1, at + by))]?.focus();
}

// An answer's key fills the question in focus, or else the first open one, and moves on.
function answer(key) {
  const questions = all("[data-question]");
  const isOpen = (question) => !question.querySelector(":checked");
  const question = document.activeElement.closest("[data-question]") ?? questions.find(isOpen);
  const choice = question && all("[data-answer]", question).find((input) => input.dataset.answer === key);
  if (!choice) return false;
  choice.checked = true;
  (questions.find(isOpen) ?? choice.form.querySelector("button")).focus();
  return true;
}

function toggleCalls() {
  const calls = all("details.call").filter((call) => call.checkVisibility());
  const open = calls.some((call) => !call.open);
  for (const call of calls) call.open = open;
}

function press(key) {
  if (key === "o") return toggleCalls(), true;
  if (key === "j" || key === "k") return move(key === "j" ? 1 : -1), true;
  if (answer(key)) return true;
  const target = all("[data-key]").find((each) => each.dataset.key === key);
  if (target) target.matches("input, textarea") ? target.focus() : target.click();
  return Boolean(target);
}

function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  for (let fold = target?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  target?.scrollIntoView({ block: "center" });
}

// "Back" leads to the page from which this tab came to its runs, however many it has stepped through since.
function pointBack() {
  const link = document.querySelector("[data-origin]");
  if (!link) return;
  const from = document.referrer.startsWith(`${location.origin}/`) && new URL(document.referrer).pathname;
  if (!from || from === "/sign-in") sessionStorage.removeItem("origin");
  else if (!from.startsWith("/trajectories/")) sessionStorage.setItem("origin", document.referrer);
  const origin = sessionStorage.getItem("origin");
  if (origin && origin !== link.href) Object.assign(link, { href: origin, textContent: "← Back" });
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("input:not([type=radio]), textarea, select")) {
    if (event.key === "Escape") event.target.blur();
  } else if (!(event.repeat && !"jk".includes(event.key)) && press(event.key)) {
    event.preventDefault();
  }
});

document.addEventListener("submit", (event) => {
  // The fragment of a link, such as #call-3, never reaches the server. A redirect keeps that of its request.
  if (event.target.matches(".sign-in")) event.target.action = event.target.action.split("#")[0] + location.hash;
  if (!event.target.dataset.api) return;
  event.preventDefault();
  send(event.target, event.submitter);
});

// A link that moves on from a form, such as "Next", first saves the note that is typed in it.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-saves-note]");
  const form = link?.closest("form");
  if (!form?.elements.note.value.trim()) return;
  event.preventDefault();
  send(form, undefined, { then: link.href, done: "Note added.", back: "" });
});

document.addEventListener("input", ({ target }) => {
  if (drafts().includes(target)) sessionStorage.setItem(draftKey(target), target.value);
});

document.addEventListener("change", (event) => event.target.matches(".filters select") && event.target.form.submit());

// Leaves empty filters out of the URL.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.matches(".filters")) for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

window.addEventListener("hashchange", reveal);
window.addEventListener("pageshow", (event) => {
  if (event.persisted) return location.reload();
  const done = sessionStorage.getItem("done");
  sessionStorage.removeItem("done");
  if (done) tell(...JSON.parse(done));
  for (const field of drafts()) field.value = sessionStorage.getItem(draftKey(field)) ?? field.defaultValue;
  pointBack();
  reveal();
  for (const example of all(".example .timeline")) {
    const call = example.querySelector(".in-focus, .remark.bad");
    if (call) example.scrollTop = call.offsetTop - example.clientHeight / 2;
  }
});
