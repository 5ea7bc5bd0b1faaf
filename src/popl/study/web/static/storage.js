// A string in localStorage, which the browser's tabs share.

/** Once localStorage has thrown, because it is blocked or full, the value is held in memory for this page only. */
export function createStoredValue(key) {
  let memoryValue = null;
  let isPersistent = true;

  function accessStorage(operation) {
    try {
      if (isPersistent) return operation();
    } catch {
      isPersistent = false;
    }
    return memoryValue;
  }

  return {
    read: () => accessStorage(() => localStorage.getItem(key)),
    write(value) {
      memoryValue = value;
      accessStorage(() => (value ? localStorage.setItem(key, value) : localStorage.removeItem(key)));
    },
  };
}
