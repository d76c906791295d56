// Users' text enters the page only as text nodes, never as markup.
const KEYS = { p: "positive", n: "negative", s: "skip", u: "undo" };
const FIELDS = { r: "note", "/": "words" };
const WHY = {
  likely: "among the likeliest",
  probe: "drawn at random, to estimate how many positives are left",
  value: "for its probability times its value",
  added: "added after you began",
  again: "passed over before, and needed for the stop",
  second: "for a second opinion",
  audit: "drawn at random for the audit",
};
const CITATION = [/^authors?$/i, /^(publication.)?year$/i, /^journal$/i, /^doi$/i];
const LONG_TEXT = 100;
const SMALL_IMAGE = 128; // pixels, below which smoothing would only blur
const GLANCE_MS = 250; // A key that comes sooner after a row appears was meant for the one before.
const TYPING_MS = 1500; // A key that comes sooner after another letter is part of a word.
const REFRESH_MS = 3000;
const DRAFT = "note"; // in sessionStorage, until it is saved

const state = { row: null, shownAt: 0, typedAt: -TYPING_MS, auditing: true, auditLeft: 0, listed: 10 };
let conflicts = []; // the IDs of all of them
let toSettle = []; // those that this page is going through
let found = []; // the IDs that the search lists
const steps = []; // what Undo takes back: this page's own decisions, and no others
let actions = 0; // how many have begun
let busy = false;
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
  if (!response.ok) throw Object.assign(new Error(value.error), { isRefusal: true });
  return value;
}

// An action's refusal stays until the next action. Any other error goes when the server answers.
function complain(error, stays = false) {
  Object.assign($("error"), { textContent: error.message, hidden: false, stays });
}

// One thing at a time, so that no key decides a row that has not been shown.
async function act(action) {
  if (busy) return;
  busy = true;
  actions += 1;
  try {
    await saveNote();
    await action();
    $("error").hidden = true;
  } catch (error) {
    complain(error, error.isRefusal);
    $("said").textContent = "That was not saved.";
  } finally {
    busy = false;
    $("undo").disabled = !steps.length;
  }
  if ($("error").hidden) refresh();
}

// When settling, the earlier note is shown with the others, and what is typed is added to it.
function keepDraft() {
  const { id, note, is_conflict } = state.row;
  state.row.start ??= is_conflict ? note : "";
  const draft = { id, note: `${state.row.start} ${$("note").value}`.trim() };
  sessionStorage.setItem(DRAFT, JSON.stringify(draft));
}

async function saveNote() {
  const draft = sessionStorage.getItem(DRAFT);
  if (!draft) return;
  const done = () => sessionStorage.getItem(DRAFT) === draft && sessionStorage.removeItem(DRAFT);
  await call("notes", JSON.parse(draft)).catch((error) => {
    if (error.isRefusal) done();
    throw error;
  });
  done();
  $("said").textContent = `Saved your note on ${JSON.parse(draft).id}.`;
}

// A note belongs to the row that was there when it was begun, so the next row waits for its end.
async function noteEnded() {
  if (document.activeElement === $("note")) {
    await new Promise((resolve) => $("note").addEventListener("blur", resolve, { once: true }));
  }
  await saveNote();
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
  image.onload = () => {
    image.classList.toggle("small", image.naturalWidth < SMALL_IMAGE);
    if (image.isConnected) allowDeciding(true);
  };
  image.onerror = () => {
    const cause = row.missing ?? "This image cannot be shown. Skip it.";
    image.replaceWith(element("p", { role: "alert" }, cause));
  };
  return element("a", { href: image.src, target: "_blank", title: "Open at full size" }, image);
}

// The text, with the words that raised the row's score marked.
function marked(text, words) {
  if (!words.length) return [text];
  const letter = "[\\p{L}\\p{N}\\p{M}]";
  const pattern = (word) => {
    const plain = word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
    const isSpaced = !/[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}]/u.test(word);
    return isSpaced ? `(?<!${letter})${plain}(?!${letter})` : plain;
  };
  const parts = text.split(new RegExp(`(${words.map(pattern).join("|")})`, "iu"));
  return parts.map((part, at) => (at % 2 ? element("mark", {}, part) : part));
}

function citationOf(cells) {
  const parts = cells.filter(([, text]) => text).map(([name, text]) => {
    const doi = /^doi$/i.test(name) && text.match(/10\.\d{4,}\/\S+/)?.[0];
    const href = doi && `https://doi.org/${doi.split("/").map(encodeURIComponent).join("/")}`;
    return doi ? element("a", { href, target: "_blank", rel: "noreferrer" }, doi) : text;
  });
  return element("p", { className: "citation" }, ...parts.flatMap((part) => [" · ", part]).slice(1));
}

function contentOf(row) {
  const notes = row.notes.map((note) => element("p", { className: "note" }, note));
  if (row.kind === "images") return [...notes, imageOf(row)];
  const named = (pattern) => row.cells.filter(([name]) => pattern.test(name));
  const [title] = row.kind === "papers" ? named(/^title$/i) : [];
  const cited = title ? CITATION.flatMap(named) : [];
  const raised = row.columns.flatMap((column) => row.cells.filter(([name]) => name === column));
  // A paper has many fields that only some databases fill.
  const isShown = (cell) => cell[1] || !title || /^abstract$/i.test(cell[0]);
  const rest = [...new Set([...raised, ...row.cells])].filter(
    (cell) => cell !== title && !cited.includes(cell) && isShown(cell));
  const isText = ([name, text]) =>
    text.length > LONG_TEXT || rest.length === 1 || /^abstract$/i.test(name);
  const textOf = (cell) =>
    raised.includes(cell) ? [element("mark", {}, cell[1] || "(empty)")] : marked(cell[1], row.words);
  const passage = (cell) =>
    [element("h2", {}, cell[0]), element("p", {}, ...(cell[1] ? textOf(cell) : ["(empty)"]))];
  const entry = (cell) => [element("dt", {}, cell[0]), element("dd", {}, ...textOf(cell))];
  return [
    ...(title ? [element("h1", {}, ...marked(title[1] || "(no title)", row.words)), citationOf(cited)] : []),
    ...notes,
    ...rest.filter(isText).flatMap(passage),
    element("dl", {}, ...rest.filter((cell) => !isText(cell)).flatMap(entry)),
  ];
}

async function showRow(row, otherwise = "") {
  await noteEnded();
  state.row = row;
  allowDeciding(row && row.kind !== "images");
  $("skip").disabled = $("note").disabled = !row;
  $("note").value = row && !row.is_conflict ? row.note : "";
  const reason = row?.stands ? `now ${row.stands}: decide again, or press Esc` : WHY[row?.how];
  const left = row?.how === "audit" ? ` (${state.auditLeft} to go)` : "";
  $("why").textContent = row ? [row.id, reason && reason + left, row.stake].filter(Boolean).join(" · ") : "";
  $("row").dataset.id = row?.id ?? "";
  $("row").replaceChildren(...(row ? contentOf(row) : [element("h1", {}, otherwise)]));
  $("legend").hidden = !$("row").querySelector("mark");
  if (document.activeElement !== $("words")) $("row").focus({ preventScroll: true });
  scrollTo(0, 0);
}

function showAuditButton() {
  const toggle = state.row?.how === "audit" ? "Leave the audit for later" : `Go on with the audit (${state.auditLeft} to go)`;
  $("audit").textContent = state.auditLeft ? toggle : "Count what is left with an audit of 200 rows";
  $("audit").hidden = !state.row && !state.auditLeft;
}

async function showNext({ row, audit_left, none }) {
  state.auditLeft = audit_left;
  await showRow(row, none);
  showAuditButton();
}

const open = async (id) => showRow(await call(withId("row", id)));

async function goOn() {
  toSettle = [];
  await showNext(await call(withMode("next")));
}

async function settle() {
  toSettle = [...conflicts];
  if (toSettle.length) await open(toSettle.shift());
}

async function decide(decision) {
  const { row } = state;
  if (!row) return;
  const result = await call(withMode("decisions"), { id: row.id, saw: row.saw, decision });
  if (result.time) steps.push({ id: row.id, time: result.time });
  if (result.clash) {
    // The same key again must not overrule a colleague.
    allowDeciding(false);
    state.row.is_held = false;
    $("said").textContent = `${row.id} was decided otherwise in the meantime. Both decisions are kept. `
      + "Press Settle to see them, or Esc to go on.";
    return;
  }
  if (toSettle.length) await open(toSettle.shift());
  else await showNext(result);
  $("said").textContent = result.time
    ? `Saved: ${row.id} is ${decision === "skip" ? "skipped" : decision}.`
    : `${row.id} had a decision already, which stays.`;
}

async function undo() {
  const step = steps.at(-1);
  if (!step) return;
  const result = await call("undo", step);
  steps.pop();
  await showRow(result.undone);
  $("said").textContent = result.time
    ? `Took back your last decision on ${step.id}.`
    : `${step.id} was decided elsewhere since, so nothing was taken back.`;
}

async function search() {
  const words = $("words").value.trim();
  const { rows, more } = words ? await call(`search?${new URLSearchParams({ words })}`) : { rows: [] };
  found = rows.map((row) => row.id);
  showList("matches", rows);
  const none = words && !rows.length ? "No row to review has all these words." : "";
  $("matched").textContent = more ? "There are more. Add a word." : none;
}

async function toggleAudit() {
  state.auditing = state.row?.how !== "audit";
  if (state.auditing) $("said").textContent = (await call("audits", {})).note;
  await goOn();
}

function showCurve(points) {
  const [decided, found] = points.at(-1);
  const place = ([x, y]) => `${4 + (312 * x) / (decided || 1)},${110 - (90 * y) / (found || 1)}`;
  $("curve").setAttribute("points", points.map(place).join(" "));
  $("found").textContent = `${found.toLocaleString("en")} found`;
  $("decided").textContent = `${decided.toLocaleString("en")} decided`;
}

function listEntry({ id, decision, caption }) {
  const word = element("b", { className: decision }, decision || "open");
  const text = element("span", {}, caption ? `${id} · ${caption}` : id);
  return element("li", {}, element("button", { onclick: () => act(() => open(id)) }, word, text));
}

// A list that is built anew loses the keyboard's focus.
function showList(id, rows) {
  const listed = JSON.stringify(rows);
  if (listed !== $(id).listed) $(id).replaceChildren(...rows.map(listEntry));
  $(id).listed = listed;
}

function showProgress(now) {
  document.title = `Review of ${now.run}`;
  $("whose").textContent = now.reviewer ? `Your decisions, as ${now.reviewer}` : "Your decisions";
  showList("decisions", now.decisions);
  if (String(found) === String(now.found.map((row) => row.id))) showList("matches", now.found);
  $("more").hidden = !now.more;
  $("state").hidden = $("export").hidden = !now.state; // A second opinion is blind.
  if (now.state) showState(now.state);
}

function showState(now) {
  $("verdict").textContent = $("reached").textContent = now.verdict;
  $("reached").hidden = !now.stop;
  const { answered, rows_to_stop } = now;
  $("distance").hidden = rows_to_stop === null;
  $("distance").value = now.stop ? 1 : answered / (answered + rows_to_stop || 1);
  ({ conflicts } = now);
  $("settle").hidden = !conflicts.length;
  $("settle").textContent = `Settle ${conflicts.length} conflict${conflicts.length > 1 ? "s" : ""}`;
  $("ris").hidden = !now.has_references;
  $("step").textContent = now.next_step;
  $("progress").textContent = now.progress;
  for (const id of ["distances", "figures", "warnings"]) {
    $(id).replaceChildren(...now[id].map((line) => element("p", {}, line)));
  }
  showCurve(now.curve);
  state.auditLeft = now.audit_left;
  showAuditButton();
}

async function refreshOnce() {
  const [{ row }, before] = [state, busy ? null : actions];
  const query = new URLSearchParams({ only: $("only").value, count: state.listed });
  for (const id of found) query.append("found", id);
  if (row?.is_held && !busy) query.set("row", row.id);
  const now = await call(`progress?${query}`);
  showProgress(now);
  if (!$("error").stays) $("error").hidden = true;
  if (before !== actions || document.activeElement === $("note")) return;
  // Rows may have come free or been added, or another may have got this one during a break.
  const next = row && now.kept ? null : await call(withMode("next"));
  if (!next || before !== actions || !(row || next.row)) return;
  act(async () => {
    await showNext(next);
    if (row) $("said").textContent = `${row.id} was taken or decided elsewhere in the meantime.`;
  });
}

// The figures follow the row, and quick keys share one request.
async function refresh() {
  stale = true;
  if (refreshing) return;
  refreshing = true;
  while (stale) {
    stale = false;
    await refreshOnce().catch(complain);
  }
  refreshing = false;
}

for (const id of ["positive", "negative", "skip"]) {
  $(id).onclick = () => performance.now() - state.shownAt > GLANCE_MS && act(() => decide(id));
}
$("undo").onclick = () => act(undo);
$("audit").onclick = () => act(toggleAudit);
$("settle").onclick = () => act(settle);
$("note").oninput = keepDraft;
$("note").onchange = () => saveNote().catch(complain);
$("search").onsubmit = (event) => {
  event.preventDefault();
  search().catch(complain);
};
$("only").onchange = refresh;
$("more").onclick = () => {
  state.listed *= 4;
  refresh();
};
addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  const isInAWord = performance.now() - state.typedAt < TYPING_MS;
  if (event.target.matches("input, textarea, select")) {
    // There, letters write or choose.
    if (key === "escape" || (key === "enter" && event.target === $("note"))) {
      event.preventDefault();
      $("row").focus();
    }
  } else if (key === "escape") act(goOn);
  else if (key.length === 1 && (isInAWord || !(key in KEYS || key in FIELDS || key === " "))) {
    state.typedAt = performance.now();
    $("said").textContent = "That looks like typing, and decides nothing. Press R first to write a note.";
  } else if (key in FIELDS) {
    event.preventDefault();
    $(FIELDS[key]).focus();
  } else $(KEYS[key])?.click();
});
// Others may be deciding too.
setInterval(() => document.hidden || refresh(), REFRESH_MS);
addEventListener("focus", refresh);
act(goOn);
