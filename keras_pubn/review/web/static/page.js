// Users' text enters the page only as text nodes, never as markup.
const KEYS = { p: "positive", n: "negative", s: "skip", u: "undo" };
const WHY = {
  likely: "among the likeliest",
  variety: "for variety, as it is unlike those decided",
  added: "added after you began",
  audit: "drawn at random for the audit",
};
const LONG_TEXT = 100;
const GLANCE_MS = 250; // A key that comes sooner after a row appears was meant for the one before.
const REFRESH_MS = 3000;

const state = { row: null, shownAt: 0, auditing: true, auditLeft: 0, busy: false, listed: 10 };
const steps = []; // what Undo takes back: this page's own decisions, and no others
let refreshing = false;
let stale = false;

const $ = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function call(path, body) {
  const headers = { "Content-Type": "application/json" };
  const options = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server does not answer. Run `pubn review` again: what it confirmed is saved.");
  });
  const value = await response.json().catch(() => ({ error: response.statusText }));
  if (!response.ok) throw new Error(value.error);
  return value;
}

function complain(error) {
  Object.assign($("error"), { textContent: error.message, hidden: false });
}

// One thing at a time, so that no key decides a row that has not been shown.
async function act(action) {
  if (state.busy) return;
  state.busy = true;
  try {
    await action();
    $("error").hidden = true;
    refresh();
  } catch (error) {
    complain(error);
  } finally {
    state.busy = false;
    $("undo").disabled = !steps.length;
  }
}

const withMode = (path) => path + (state.auditing ? "?audit" : "");
const withId = (path, id) => `${path}?${new URLSearchParams({ id })}`;

function allowDeciding(allowed) {
  state.shownAt = performance.now();
  for (const id of ["positive", "negative"]) $(id).disabled = !allowed;
}

// An image can be decided only once it is there to be seen.
function imageOf(row) {
  const image = element("img", { src: withId("image", row.id), alt: row.id });
  image.onload = () => image.isConnected && allowDeciding(true);
  image.onerror = () => {
    const cause = row.missing ?? "This image cannot be shown. Skip it.";
    image.replaceWith(element("p", { role: "alert" }, cause));
  };
  return image;
}

function contentOf(row) {
  if (row.is_image) return [imageOf(row)];
  const title = row.cells.find(([name]) => name.toLowerCase() === "title");
  const rest = row.cells.filter((cell) => cell !== title);
  const isText = ([name, text]) =>
    text.length > LONG_TEXT || rest.length === 1 || name.toLowerCase() === "abstract";
  const passage = ([name, text]) => [element("h2", {}, name), element("p", {}, text || "(empty)")];
  const entry = ([name, text]) => [element("dt", {}, name), element("dd", {}, text)];
  return [
    ...(title ? [element("h1", {}, title[1] || "(no title)")] : []),
    ...rest.filter(isText).flatMap(passage),
    element("dl", {}, ...rest.filter((cell) => !isText(cell)).flatMap(entry)),
  ];
}

function showRow(row, otherwise = "") {
  state.row = row;
  allowDeciding(row && !row.is_image);
  $("skip").disabled = !row;
  const now = row?.conflict ? `${row.saw}, and also decided ${row.conflict}` : row?.saw;
  const reason = now ? `now ${now}: decide again, or press Esc` : WHY[row?.how];
  const left = row?.how === "audit" ? ` (${state.auditLeft} to go)` : "";
  $("why").textContent = row ? [row.id, reason].filter(Boolean).join(" · ") + left : "";
  $("row").dataset.id = row?.id ?? "";
  $("row").replaceChildren(...(row ? contentOf(row) : [element("h1", {}, otherwise)]));
  $("row").focus({ preventScroll: true });
  scrollTo(0, 0);
}

function showNext({ row, audit_left, skipped }) {
  state.auditLeft = audit_left;
  const toggle = state.auditing ? "Leave the audit for later" : "Go on with the audit";
  $("audit").textContent = audit_left ? toggle : "Count what is left with an audit";
  $("audit").hidden = !row;
  const onlySkipped = "Only skipped rows are left. Open them from your decisions.";
  showRow(row, skipped ? onlySkipped : "Every row has a decision.");
}

const goOn = async () => showNext(await call(withMode("next")));
const open = async (id) => showRow(await call(withId("row", id)));

async function decide(decision) {
  const { row } = state;
  if (!row) return;
  const result = await call(withMode("decisions"), { id: row.id, how: row.how, saw: row.saw, decision });
  if (result.clash) {
    showRow(result.clash);
    $("said").textContent =
      `${row.id} was decided ${result.clash.saw} elsewhere in the meantime. Both decisions are kept.`;
    return;
  }
  showNext(result);
  if (result.time) steps.push({ id: row.id, time: result.time, before: row.time });
  $("said").textContent = result.time
    ? `Saved: ${row.id} is ${decision === "skip" ? "skipped" : decision}.`
    : `${row.id} had a decision already, which stays.`;
}

async function undo() {
  const step = steps.at(-1);
  if (!step) return;
  const result = await call(withMode("undo"), { id: step.id, time: step.time });
  steps.pop();
  // The decision that returns is on record anew, and may be one of this page's too.
  for (const earlier of steps) if (earlier.time === step.before) earlier.time = result.time;
  showNext(result);
  showRow(result.undone);
  $("said").textContent = result.time
    ? `Took back your last decision on ${step.id}.`
    : `${step.id} was decided elsewhere since, so nothing was taken back.`;
}

async function toggleAudit() {
  if (!state.auditLeft) $("said").textContent = (await call("audits", {})).note;
  state.auditing = !state.auditLeft || !state.auditing;
  await goOn();
}

function showCurve(points) {
  const [decided, found] = points.at(-1);
  const place = ([x, y]) => `${4 + (312 * x) / (decided || 1)},${110 - (90 * y) / (found || 1)}`;
  $("curve").setAttribute("points", points.map(place).join(" "));
  $("found").textContent = `${found.toLocaleString("en")} found`;
  $("decided").textContent = `${decided.toLocaleString("en")} decided from the top`;
}

function listEntry({ id, decision, caption }) {
  const word = element("b", { className: decision }, decision);
  const text = element("span", {}, caption ? `${id} · ${caption}` : id);
  return element("li", {}, element("button", { onclick: () => act(() => open(id)) }, word, text));
}

function showProgress(now) {
  document.title = `Review of ${now.run}`;
  $("verdict").textContent = $("reached").textContent = now.verdict;
  $("reached").hidden = !now.stop;
  $("step").textContent = now.next_step;
  $("progress").textContent = now.progress;
  for (const id of ["figures", "warnings"]) {
    $(id).replaceChildren(...now[id].map((line) => element("p", {}, line)));
  }
  showCurve(now.curve);
  // A list that is built anew loses the keyboard's focus.
  const listed = JSON.stringify(now.decisions);
  if (listed !== state.decisions) $("decisions").replaceChildren(...now.decisions.map(listEntry));
  state.decisions = listed;
  $("more").hidden = !now.more;
}

// The figures follow the row, and quick keys share one request.
async function refresh() {
  stale = true;
  if (refreshing) return;
  refreshing = true;
  while (stale) {
    stale = false;
    const only = $("only").value;
    await call(`progress?${new URLSearchParams({ only, count: state.listed })}`)
      .then(showProgress, complain);
  }
  refreshing = false;
}

for (const id of ["positive", "negative", "skip"]) {
  $(id).onclick = () => performance.now() - state.shownAt > GLANCE_MS && act(() => decide(id));
}
$("undo").onclick = () => act(undo);
$("audit").onclick = () => act(toggleAudit);
$("only").onchange = refresh;
$("more").onclick = () => {
  state.listed *= 4;
  refresh();
};
addEventListener("keydown", (event) => {
  // In the list of choices, letters choose.
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target === $("only")) return;
  if (event.key === "Escape") act(goOn);
  else $(KEYS[event.key.toLowerCase()])?.click();
});
// Others may be deciding too.
setInterval(() => document.hidden || refresh(), REFRESH_MS);
addEventListener("focus", refresh);
act(goOn);
