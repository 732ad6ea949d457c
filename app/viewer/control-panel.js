// One map's controls: its stack, its variables, and the skill of that subset.
import { createLatestOnlyRunner, getJson } from "./api.js";
import { cloneTemplate, createElement, replaceOptions } from "./dom.js";

const METRIC_LABELS = { auc: "AUC", tss: "TSS", omission: "Omission", boyce: "Boyce", presences: "Presences" };

/** Create a panel. `onChange` receives the part of { stack, variables } that the user changed. */
export function createControlPanel(stackNames, onChange) {
  const root = cloneTemplate("control-panel-template");
  const heading = root.querySelector("h2");
  const stackSelect = root.querySelector("select");
  const note = root.querySelector(".note");
  const resetButton = root.querySelector("button");
  // The names of variables and groups, from the URL or from the server.
  let selectedNames = ["all"];
  let modelVariables = [];
  let checkboxes = [];

  stackSelect.onchange = () => onChange({ stack: stackSelect.value });
  resetButton.onclick = () => {
    stackSelect.focus(); // The button is about to be hidden, and the keyboard focus would be lost.
    onChange({ variables: undefined });
  };

  function showError(error) {
    note.textContent = error.message;
  }

  function listSelectedVariables() {
    const isSelected = ({ name, group }) => ["all", name, group].some((selector) => selectedNames.includes(selector));
    return listAvailableNames(modelVariables.filter(isSelected));
  }

  function updateCheckboxes() {
    const selectedVariables = listSelectedVariables();
    for (const { checkbox, availableNames, variableCount, counter } of checkboxes) {
      const selectedCount = availableNames.filter((name) => selectedVariables.includes(name)).length;
      checkbox.checked = selectedCount > 0 && selectedCount === availableNames.length;
      checkbox.indeterminate = selectedCount > 0 && !checkbox.checked;
      if (counter) counter.textContent = `${selectedCount} of ${variableCount}`;
    }
  }

  // The checkbox toggles all of `variables`. `counter` is an element that shows how many are selected.
  function createCheckbox(variables, labelNodes, counter) {
    const availableNames = listAvailableNames(variables);
    const checkbox = createElement("input", { type: "checkbox", disabled: !availableNames.length });
    checkbox.onchange = () => {
      const otherNames = listSelectedVariables().filter((name) => !availableNames.includes(name));
      onChange({ variables: checkbox.checked ? [...otherNames, ...availableNames] : otherNames });
    };
    checkboxes.push({ checkbox, availableNames, variableCount: variables.length, counter });
    const title = checkbox.disabled ? variables[0].reason : "";
    return createElement("label", { className: "checkbox", title }, checkbox, createElement("span", {}, ...labelNodes));
  }

  function createGroup([group, variables]) {
    const summary = createElement("summary", { ariaLabel: `Variables of ${group}` });
    const variableCheckboxes = variables.map((variable) => {
      const title = variable.title === variable.name ? "" : (variable.title ?? "");
      return createCheckbox([variable], [variable.name, " ", createElement("small", {}, title)]);
    });
    const details = createElement("details", {}, summary, ...variableCheckboxes);
    return createElement("div", { className: "group" }, createCheckbox(variables, [group], summary), details);
  }

  const loadVariables = createLatestOnlyRunner(async (query, signal) => {
    const { variables } = await getJson("variables", query, signal);
    modelVariables = variables.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
    const groups = [...Map.groupBy(variables, ({ group }) => group)].sort(([, a], [, b]) => b.length - a.length);
    checkboxes = [];
    root.querySelector(".groups").replaceChildren(...groups.map(createGroup));
    updateCheckboxes();
  }, showError);

  function renderMetrics(metrics = {}) {
    const entries = Object.entries(METRIC_LABELS).map(([name, label]) => {
      const text = name === "presences" ? metrics[name]?.toLocaleString("en") : metrics[name]?.toFixed(2);
      const interval = metrics.intervals?.[name]?.map((limit) => limit.toFixed(2)).join("–");
      const entry = createElement("div", {}, createElement("dt", {}, label), createElement("dd", {}, text ?? "–"));
      if (interval) entry.append(createElement("dd", { className: "interval", title: "95% interval" }, interval));
      return entry;
    });
    root.querySelector(".skill").replaceChildren(...entries);
  }

  const loadSkill = createLatestOnlyRunner(async (query, signal) => {
    renderMetrics();
    note.textContent = query ? "Scoring the held-out plots…" : "";
    if (!query) return;
    const { results: [metrics], background, held_out: [{ folds, absences }] } = await getJson("skill", query, signal);
    renderMetrics(metrics);
    note.textContent = metrics.reason ?? `Skill for ${query.species} ${folds ? "out of fold" : "on the test plots"}${background ? `, against ${absences}` : ""}.`;
  }, showError);

  return {
    root,
    /** Show the skill for a query of /v1/skill, or clear it if the query is undefined. */
    loadSkill,
    update(title, { model, stack, variables }) {
      heading.textContent = title;
      heading.hidden = !title;
      if (stackSelect.value !== stack) replaceOptions(stackSelect, stackNames, stack);
      loadVariables({ model, stack });
      if (variables) selectedNames = variables.map((name) => name.toLowerCase());
      resetButton.hidden = !variables;
      updateCheckboxes();
    },
    /** Check the variables that the map uses. Only the server can resolve the default subset. */
    showResolvedVariables(variableNames) {
      selectedNames = variableNames;
      updateCheckboxes();
    },
  };
}

function listAvailableNames(variables) {
  return variables.filter(({ available }) => available).map(({ name }) => name);
}
