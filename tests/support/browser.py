"""Headless Chromium, for pages on disk."""

import os
import shutil

import pytest
from selenium import webdriver

from tests.support.clients import IN_CI

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
]


class Browser(webdriver.Chrome):
    def __init__(self, home):
        program, driver = shutil.which("chromium"), shutil.which("chromedriver")
        if not (program and driver):
            (pytest.fail if IN_CI else pytest.skip)("chromium and chromedriver are not both on PATH")
        options = webdriver.ChromeOptions()
        options.binary_location = program
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # it will not start otherwise
        for flag in [*FLAGS, *as_root, f"--user-data-dir={home}/chromium"]:
            options.add_argument(flag)
        environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
        super().__init__(options=options, service=webdriver.ChromeService(driver, env=environment))

    def show(self, path, scheme="light", width=1200, height=900):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.get(path.as_uri())

    def all(self, selector):
        return self.find_elements("css selector", selector)

    def one(self, selector):
        return self.find_element("css selector", selector)
